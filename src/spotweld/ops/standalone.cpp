#include "spotweld/ops/standalone.h"

#include "spotweld/autodiff/sweep.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/loaded_graph.h"
#include "spotweld/ops/table.h"

namespace spotweld::ops {
namespace {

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
  const NodeId source = x.storage().anchor() ? *x.storage().anchor() : x.value().id();
  if (source > last && x.count() > 0 && !x.storage().anchor())
    refuse("it was made or overwritten after y");
  return source;
}

Results grad(const OpCall& op) {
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

Tensor contiguous_copy(Value value) {
  return Tensor::fresh(value, value.dtype(), contiguous_strides(value.sizes()));
}

Tensor input(const OpCall& op) {
  const Value value = op.tensor(0).value();
  if (!op.has(1)) return contiguous_copy(value);
  return Tensor::fresh(value, value.dtype(), dense_strides_like(value.sizes(), op.integers(1)));
}

void require_distinct_elements(const char* role, int64_t number, const Layout& layout) {
  if (layout.span() == 0 || is_nested(layout)) return;
  reject("{} {} is written, but its elements may overlap: it has sizes {} and strides {}", role,
         number, to_string(layout.sizes), to_string(layout.strides));
}

Results write_back(const OpCall& op) {
  const Tensor argument = op.tensor(0);
  const Value contents = op.tensor(1).value();
  if (contents.count() == 0 || unmarked(op.graph(), contents.id()) == argument.value().id())
    return {};
  require_distinct_elements("input", op.integer(2), argument.layout());
  op.write(argument, contents);
  return {};
}

Tensor output(const OpCall& op) {
  const Tensor value = op.tensor(0);
  if (!op.has(1)) return contiguous_copy(value.value());
  const Tensor destination = op.tensor(1);
  if (destination.dtype() != value.dtype() || destination.sizes() != value.sizes()) {
    reject("output {} must be {} for these inputs, but is {}", op.integer(2), to_string(value),
           to_string(destination));
  }
  require_distinct_elements("output", op.integer(2), destination.layout());
  return Tensor::fresh(value.value(), value.dtype(), destination.layout().strides);
}

Results graph(const OpCall& op) {
  std::vector<Tensor> outputs;
  for (const Value value : LoadedGraph(op.text(0)).splice(op.graph(), op.tensors(1)))
    outputs.push_back(contiguous_copy(value));
  return outputs;
}

}  // namespace

void add_standalone_ops(Table& table) {
  table.add({kGradOp}, grad, Scope::Standalone);
  table.add(
      {"detach_copy"},
      [](const OpCall& op) {
        return op.result(detach(op.tensor(0).value()), op.tensor(0).dtype());
      },
      Scope::Standalone);
  table.add({kDetachOp}, [](const OpCall& op) { return op.tensor(0).detached(); }, Scope::Internal);
  table.add({kInputOp, kRestrideOp}, input, Scope::Internal);
  table.add(
      {kAnchorOp},
      [](const OpCall& op) {
        op.tensor(0).storage().anchor_gradients();
        return Results(std::vector<Tensor>());
      },
      Scope::Internal);
  table.add({kWriteBackOp}, write_back, Scope::Internal);
  table.add({kOutputOp}, output, Scope::Internal);
  table.add({kGraphOp}, graph, Scope::Internal);
}

}  // namespace spotweld::ops
