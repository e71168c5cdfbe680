#include "api/planning/own_ops.h"

#include "api/products/ops.h"
#include "spotweld/autodiff/sweep.h"
#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"

namespace spotweld::api {
namespace {

using ops::OpCall;
using ops::reject;
using ops::Tensor;

Value cotangent_for(const OpCall& op, const Tensor& y) {
  if (!is_float(y.dtype())) reject("{} is not a float, so it has no gradient", to_string(y));
  if (!op.has(2)) {
    if (y.count() != 1) reject("{} needs a cotangent, unless it has one element", to_string(y));
    return op.graph().constant(1.0, y.sizes());
  }
  const Tensor cotangent = op.tensor(2);
  if (cotangent.sizes() != y.sizes() || !is_float(cotangent.dtype()))
    reject("the cotangent of {} cannot be {}", to_string(y), to_string(cotangent));
  return cotangent.value();
}

/// The node that every use of `x` has read.
NodeId source_for(const Tensor& x, size_t position, NodeId last) {
  const auto refuse = [&](const char* fault) {
    reject("cannot differentiate by {}, which is xs[{}]: {}", to_string(x), position, fault);
  };
  if (!is_float(x.dtype())) refuse("it is not a float");
  if (x.is_view()) refuse("it is a view. Take the tensor that it shows, or clone it before use");
  const NodeId source = x.value().id();
  if (source > last && x.count() > 0) refuse("it was made or overwritten after y");
  return source;
}

ops::Results grad(const OpCall& op) {
  const Tensor y = op.tensor(0);
  const std::vector<Tensor> xs = op.tensors(1);
  const Value cotangent = cotangent_for(op, y);
  const NodeId last =
      y.count() > 0 ? y.storage().read(y.storage().whole()).id() : op.graph().size();
  std::vector<NodeId> sources;
  for (const Tensor& x : xs) sources.push_back(source_for(x, sources.size(), last));

  const auto reached =
      autodiff::gradients_of(y.value(), cotangent, {sources.begin(), sources.end()});
  op.graph().begin_origin(op.name());
  std::vector<Tensor> gradients;
  for (const Tensor& x : xs) {
    const auto found = reached.find(sources[gradients.size()]);
    const Value gradient = found != reached.end() ? Value(op.graph(), found->second)
                                                  : op.graph().constant(0.0, x.sizes());
    gradients.push_back(op.result(gradient, x.dtype()));
  }
  return gradients;
}

ops::Table build_table() {
  ops::Table table;
  table.add({kGrad}, grad);
  table.add({"detach_copy"}, [](const OpCall& op) {
    return op.result(detach(op.tensor(0).value()), op.tensor(0).dtype());
  });
  table.add({"matmul"}, matmul);
  table.add({"linear"}, linear);
  table.add({"conv2d"}, conv2d);
  return table;
}

}  // namespace

const ops::Table& own_ops() {
  static const ops::Table table = build_table();
  return table;
}

bool is_product(std::string_view op) { return op == "matmul" || op == "linear" || op == "conv2d"; }

}  // namespace spotweld::api
