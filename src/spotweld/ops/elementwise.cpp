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

}  // namespace spotweld::ops
