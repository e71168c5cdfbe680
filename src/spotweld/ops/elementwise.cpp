#include "spotweld/ops/elementwise.h"

namespace spotweld::ops {
namespace {

DType dtype_for(const OpCall& op, const std::vector<Tensor>& operands, Takes takes) {
  const DType common = common_dtype(operands, op.default_dtype());
  require_dtype(common, takes);
  return takes == Takes::AsFloat && !is_float(common) ? op.default_dtype() : common;
}

/// Bit operations work on bools as they are.
Value operand_for(const Elementwise& operands, const Tensor& tensor, Takes takes) {
  return takes == Takes::Bits ? tensor.value(operands.dtype()) : tensor.operand(operands.dtype());
}

Tensor result_or_mask(const Elementwise& operands, Value value) {
  return value.dtype() == DType::Bool ? operands.mask(value) : operands.result(value);
}

}  // namespace

Elementwise::Elementwise(const OpCall& op, const std::vector<Tensor>& operands, Takes takes)
    : Elementwise(op, operands, dtype_for(op, operands, takes)) {}

Elementwise::Elementwise(const OpCall& op, std::vector<Tensor> operands, DType dtype)
    : op_(op), operands_(std::move(operands)), dtype_(dtype) {
  for (const Tensor& operand : operands_) sizes_ = broadcast_sizes(sizes_, operand.sizes());
}

Value Elementwise::parameter(Scalar number) const {
  return op_.graph().constant(checked_cast(number, dtype_).to(compute_dtype(dtype_)));
}

Tensor Elementwise::finish(Value value, DType dtype) const {
  std::vector<Layout> layouts;
  for (const Tensor& operand : operands_) {
    Layout& layout = layouts.emplace_back(operand.layout());
    // Eager first converts such an operand into a copy, whose strides then have the say.
    if (operand.dtype() != dtype_) layout.strides = copy_strides(layout);
  }
  return op_.result(broadcast(value, sizes_), dtype, elementwise_strides(sizes_, layouts));
}

Decomposition unary(Takes takes, std::function<Value(Value)> formula) {
  return [takes, formula = std::move(formula)](const OpCall& op) {
    const Tensor x = op.tensor(0);
    const Elementwise operands(op, {x}, takes);
    return result_or_mask(operands, formula(operand_for(operands, x, takes)));
  };
}

Decomposition binary(Takes takes, std::function<Value(Value, Value)> formula) {
  return [takes, formula = std::move(formula)](const OpCall& op) {
    const Tensor a = op.tensor(0);
    const Tensor b = op.tensor(1);
    const Elementwise operands(op, {a, b}, takes);
    const Value left = operand_for(operands, a, takes);
    return result_or_mask(operands, formula(left, operand_for(operands, b, takes)));
  };
}

Decomposition keeping_strides(Decomposition decompose) {
  return [decompose = std::move(decompose)](const OpCall& op) {
    const Tensor result = decompose(op).tensors.front();
    return result.copy(result.sizes(), copy_strides(op.tensor(0).layout()));
  };
}

Value sigmoid(Value x) {
  return with_derivative(1 / (1 + exp(-x)), x,
                         [](Value grad, Value /*x*/, Value y) { return grad * (1 - y) * y; });
}

Value log_sigmoid(Value x) {
  return with_derivative(0 - call(Fn::Softplus, -x), x,
                         [](Value grad, Value in, Value /*y*/) { return grad * sigmoid(-in); });
}

Value log1p_exp(Value x) {
  return with_derivative(log1p(exp(x)), x,
                         [](Value grad, Value in, Value /*y*/) { return grad * sigmoid(in); });
}

Value xlogy(Value x, Value y) {
  const auto rule = [](Value grad, Value a, Value b, Value /*result*/) {
    return std::array{select(eq(a, 0) & (b <= 0), 0, xlogy(grad, b)), grad * a / b};
  };
  return with_derivatives(select(eq(x, 0) & ~is_nan(y), 0, x * log(y)), x, y, rule);
}

Value stepwise(Value y, const std::vector<Value>& inputs) {
  return with_derivative(y, inputs, [](Value grad, Value /*y*/, std::span<const Value> all) {
    std::vector<Value> zeros;
    for (const Value input : all) zeros.push_back(zero_gradient(grad, input));
    return zeros;
  });
}

Value replacing(const Tensor& old, Value value) {
  // The rest of the storage does as much for a part of it.
  const bool is_whole = old.count() == element_count(old.storage().whole().sizes);
  if (!value.graph().keeps_markers() || !is_float(old.dtype()) || !is_whole) return value;
  const Value before = old.operand();
  const Value after =
      cast(broadcast(value, broadcast_sizes(old.sizes(), value.sizes())), before.dtype());
  return with_derivatives(after, after, before, [](Value grad, Value /*a*/, Value b, Value /*y*/) {
    return std::array{grad, zero_gradient(grad, b)};
  });
}

Value with_derivatives(Value y, Value a, Value b, PairRule rule) {
  if (!y.graph().keeps_markers()) return y;
  return with_derivative(
      y, {a, b}, [rule = std::move(rule)](Value grad, Value result, std::span<const Value> both) {
        const auto [first, second] = rule(grad, both[0], both[1], result);
        return std::vector{first, second};
      });
}

}  // namespace spotweld::ops
