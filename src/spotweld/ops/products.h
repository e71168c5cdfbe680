// The matrix products that several ops share.
#pragma once
#include "spotweld/ops/tensor.h"

namespace spotweld::ops {

/// As torch.matmul, on sizes that suit each other. It has the dtype of its operands.
Value matmul(Value a, Value b);

/// `a` by the transpose of `b`'s last two dimensions.
Value matmul_transposed(Value a, Value b);

/// As torch.nn.functional.linear, on an `x` in the compute dtype. It checks the sizes.
Value linear(Value x, const Tensor& weight, const std::optional<Tensor>& bias);

}  // namespace spotweld::ops
