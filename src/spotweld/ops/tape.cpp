#include "spotweld/ops/tape.h"

#include "spotweld/autodiff/sweep.h"
#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/promotion.h"

namespace spotweld::ops {

Tape::Tape(Graph& graph, int origin)
    : graph_(graph), origin_(origin), kept_markers_(graph.keeps_markers()) {
  graph.keep_markers(true);
  graph.resume_origin(-1);
}

Tape::~Tape() { graph_.keep_markers(kept_markers_); }

Value Tape::watch(Value x) { return sources_.emplace_back(distinct(x)); }

std::vector<Value> Tape::gradients(Value y, Value cotangent) const {
  if (cotangent.sizes() != y.sizes() || !is_float(cotangent.dtype())) {
    fail(ErrorKind::Unsupported, "the gradient must hold floats of the result's sizes, {}",
         to_string(y.sizes()));
  }
  graph_.resume_origin(origin_);
  std::set<NodeId> ids;
  for (const Value source : sources_) ids.insert(source.id());
  const auto reached = autodiff::gradients_of(y, cotangent, ids);
  std::vector<Value> found;
  for (const Value source : sources_) {
    const auto at = reached.find(source.id());
    const Value wide = cast(cotangent, compute_dtype(cotangent.dtype()));
    found.push_back(at != reached.end() ? Value(graph_, at->second) : zero_gradient(wide, source));
  }
  return found;
}

}  // namespace spotweld::ops
