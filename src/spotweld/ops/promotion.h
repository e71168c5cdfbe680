// Eager's rules for dtypes.
#pragma once
#include <vector>

#include "spotweld/ops/tensor.h"

namespace spotweld::ops {

/// The dtypes that an op takes.
enum class Takes : uint8_t {
  All,
  Numbers,  ///< Not bool.
  Floats,
  Integers,
  Bits,     ///< Integers and bool.
  AsFloat,  ///< Anything; what is not a float becomes the default dtype.
};

/// Throws eager's error if the op does not take `dtype`.
void require_dtype(DType dtype, Takes takes);

/// The primitives do no arithmetic on 16-bit floats or on bools: those widen to f32 and u8.
constexpr DType compute_dtype(DType dtype) {
  if (dtype == DType::Bool) return DType::U8;
  return is_half(dtype) ? DType::F32 : dtype;
}

DType promote(DType a, DType b);

/// The dtype that operands meet in. A 0-d tensor, and after it a number, counts only if it is of a
/// higher kind (bool, integer, float) than the rest.
DType common_dtype(const std::vector<Tensor>& operands, DType default_dtype);

/// Whether a result may be stored in a tensor of another dtype: not in one of a lower kind.
bool can_store(DType result, DType destination);

double largest_finite(DType dtype);

/// Converts an op's parameter. One out of range is left to the host, since eager raises, wraps or
/// saturates depending on the op.
Scalar checked_cast(Scalar number, DType dtype);

}  // namespace spotweld::ops
