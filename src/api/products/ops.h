// The ops that are made of matrix products, with their ATen schemas.
#pragma once
#include "spotweld/ops/op_call.h"

namespace spotweld::api {

/// (a, b)
ops::Tensor matmul(const ops::OpCall& op);
/// (input, weight, bias)
ops::Tensor linear(const ops::OpCall& op);
/// (input, weight, bias, stride, padding, dilation, groups)
ops::Tensor conv2d(const ops::OpCall& op);

/// Adds operand 2, if there is one, along dimension `dim` of `y`.
Value add_bias(const ops::OpCall& op, Value y, size_t dim);

}  // namespace spotweld::api
