#include "api/planning/whole_ops.h"

#include <algorithm>
#include <array>

#include "api/access.h"
#include "api/planning/own_ops.h"
#include "api/products/blas.h"
#include "spotweld/cpu/target.h"
#include "spotweld/ops/strides.h"

namespace spotweld::api {
namespace {

constexpr std::string_view kProduct = "matmul";

template <typename Run>
class Runner final : public WholeOp {
 public:
  explicit Runner(Run run) : run_(std::move(run)) {}
  void run(std::span<void* const> inputs, std::span<void* const> outputs,
           Threads& threads) const override {
    run_(inputs, outputs, threads);
  }

 private:
  Run run_;
};

/// The op that made a node, or whose gradient did.
std::string_view forward_op(std::string_view origin) {
  constexpr std::string_view kSuffix = "_backward";
  while (origin.ends_with(kSuffix)) origin.remove_suffix(kSuffix.size());
  return origin;
}

bool is_contiguous(const Layout& layout) { return ops::is_contiguous(layout); }

void* first_element(void* base, const Located& located, DType dtype) {
  return static_cast<std::byte*>(base) + located.layout.offset * byte_size(dtype);
}

}  // namespace

bool WholeOps::wants_calls_of(const TargetState& target, std::string_view op) {
  return op != kProduct &&
         std::ranges::any_of(target.offers, [&](const auto& offer) { return offer.first == op; });
}

WholeOps::WholeOps(const TargetState& target, Graph& graph, std::span<const Outline> calls)
    : target_(target), graph_(graph) {
  for (Outline outline : calls) {
    Composite& call = outline.composite;
    // A value has no layout, so any will do.
    for (auto* tensors : {&call.inputs, &call.outputs}) {
      for (Composite::Tensor& x : *tensors) x.layout = Layout::contiguous(x.layout.sizes);
    }
    const v1::Kernel kernel = offer(call);
    if (!kernel) continue;
    for (const NodeId result : outline.results) {
      // A repeated call has the results of the first.
      if (result < outline.begin || graph_[result].operands.empty()) continue;
      call_of_.emplace(result, calls_.size());
      stored_.insert(result);
    }
    Run run = [kernel, call](auto inputs, auto outputs, Threads& /*threads*/) {
      kernel(Access::call({call, true, inputs, outputs}));
    };
    calls_.push_back({std::move(outline), std::move(run)});
  }
}

v1::Kernel WholeOps::offer(const Composite& call) const {
  for (const auto& [op, offer] : target_.offers) {
    if (op != name_of(call.call)) continue;
    if (v1::Kernel kernel = offer(Access::call({call}))) return kernel;
  }
  return {};
}

void WholeOps::add_output(Value value, const Layout& layout) {
  const Located source = locate(value, stored_);
  const bool is_all_of_a_product = as_product(source.base).has_value() &&
                                   source.base.count() == value.count() &&
                                   is_contiguous(source.layout) && is_contiguous(layout);
  if (is_all_of_a_product) return graph_.output(source.base);
  graph_.output(value, layout.strides);
}

std::optional<WholeOps::Kept> WholeOps::keep_product(NodeId id) {
  const Node node = graph_[id];
  if (node.origin < 0 || !is_product(forward_op(graph_.origins()[node.origin])))
    return std::nullopt;
  graph_.resume_origin(node.origin);
  const std::optional<Factors> factors = as_product({graph_, id});
  if (!factors) return std::nullopt;

  const DType dtype = node.dtype;
  const auto matrices = [&](const Dims& sizes) {
    return Composite::Tensor{dtype, Layout::contiguous(sizes)};
  };
  const Composite shown{{std::string(kProduct), {{Ref{0}}, {Ref{1}}}},
                        {matrices(factors->left.sizes()), matrices(factors->right.sizes())},
                        {matrices(factors->product_sizes())}};
  const v1::Kernel kernel = offer(shown);
  if (!kernel && !blas::takes(dtype, factors->left.sizes(), factors->right.sizes()))
    return std::nullopt;

  const auto place = [&](Value factor) {
    const Located located = locate(factor, stored_);
    const bool suits = kernel ? is_contiguous(located.layout) : blas::takes(located.layout);
    return suits ? located : Located::alone(factor);
  };
  const Located left = place(factors->left);
  const Located right = place(factors->right);
  Kept kept{{.composite = {{graph_.origins()[node.origin], {}},
                           {{dtype, left.base_layout}, {dtype, right.base_layout}},
                           {matrices(node.sizes)}},
             .inputs = {left.base.id(), right.base.id()},
             .results = {id},
             .begin = id,
             .end = id + 1},
            {},
            !kernel};
  kept.run = [=](std::span<void* const> inputs, std::span<void* const> outputs, Threads& threads) {
    const std::array starts{first_element(inputs[0], left, dtype),
                            first_element(inputs[1], right, dtype)};
    if (kernel) return kernel(Access::call({shown, true, starts, outputs}));
    blas::multiply(dtype, starts[0], left.layout, starts[1], right.layout, outputs[0], threads);
  };
  return kept;
}

std::span<const Outline> WholeOps::find_needed() {
  std::vector<NodeId> open;
  for (const Result& result : graph_.results()) open.push_back(result.node);
  for (NodeId id = 0; id < graph_.size(); ++id) {
    if (graph_[id].is<prim::Check>()) open.push_back(id);
  }
  std::set<NodeId> seen;
  std::set<size_t> taken;
  while (!open.empty()) {
    const NodeId id = unmarked(graph_, open.back());
    open.pop_back();
    if (!seen.insert(id).second) continue;
    std::optional<Kept> kept;
    if (const auto call = call_of_.find(id); call == call_of_.end()) {
      kept = keep_product(id);
    } else if (taken.insert(call->second).second) {
      kept = calls_[call->second];
    } else {
      continue;
    }
    const NodeIds& next = kept ? kept->outline.inputs : graph_[id].operands;
    open.insert(open.end(), next.begin(), next.end());
    if (kept) needed_.push_back(std::move(*kept));
  }
  std::ranges::sort(needed_, {}, [](const Kept& kept) { return kept.outline.end; });
  for (const Kept& kept : needed_) outlines_.push_back(kept.outline);
  return outlines_;
}

std::vector<std::string> WholeOps::schedules() const {
  std::vector<std::string> names;
  for (const Kept& kept : needed_) names.emplace_back(kept.is_blas ? "blas" : "whole");
  return names;
}

Limits WholeOps::limits() const { return cpu_target().limits(); }

std::unique_ptr<Launch> WholeOps::schedule(Kernel kernel) const {
  return cpu_target().schedule(std::move(kernel));
}

std::unique_ptr<WholeOp> WholeOps::keep(const Composite& call) const {
  const auto outline = std::ranges::find_if(
      outlines_, [&](const Outline& candidate) { return &candidate.composite == &call; });
  ensure(outline != outlines_.end(), "a target is offered the outlines that it gave");
  return std::make_unique<Runner<Run>>(needed_[outline - outlines_.begin()].run);
}

}  // namespace spotweld::api
