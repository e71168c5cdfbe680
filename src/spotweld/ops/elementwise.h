#pragma once
#include <array>
#include <vector>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/promotion.h"
#include "spotweld/ops/table.h"

namespace spotweld::ops {

/// The operands of an elementwise op, promoted and broadcast as eager's TensorIterator does it.
class Elementwise {
 public:
  Elementwise(const OpCall& op, const std::vector<Tensor>& operands, Takes takes);
  Elementwise(const OpCall& op, std::vector<Tensor> operands, DType dtype);

  DType dtype() const { return dtype_; }
  const Dims& sizes() const { return sizes_; }

  /// An operand in the common dtype, widened for arithmetic.
  Value operator[](size_t i) const { return operands_.at(i).operand(dtype_); }
  /// An op's parameter, range-checked and rounded to the common dtype, then widened likewise.
  Value parameter(Scalar number) const;
  /// The same for the call's operand at a position, on whose value the plan need not depend.
  Value parameter_at(size_t position) const {
    return cast(op_.parameter(position, dtype_), compute_dtype(dtype_));
  }

  /// The result, in the common dtype or as a mask.
  Tensor result(Value value) const { return finish(value, dtype_); }
  Tensor mask(Value value) const { return finish(value, DType::Bool); }

 private:
  Tensor finish(Value value, DType dtype) const;

  const OpCall& op_;
  std::vector<Tensor> operands_;
  DType dtype_;
  Dims sizes_;
};

/// Ops that are one formula of their operands. A formula that gives bools makes a mask.
Decomposition unary(Takes takes, std::function<Value(Value)> formula);
Decomposition binary(Takes takes, std::function<Value(Value, Value)> formula);

/// For the ops that eager computes into a tensor made like their first operand.
Decomposition keeping_strides(Decomposition decompose);

/// Whether each element is not zero.
inline Value truth(Value x) { return cast(x, DType::Bool); }

inline Value is_finite(Value x) { return abs(x) < Scalar::highest(x.dtype()); }

/// A NaN in `x` stays; the bounds are not NaN.
inline Value clamp(Value x, Scalar low, Scalar high) { return fast_min(fast_max(x, low), high); }

inline Value sign(Value x) { return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()); }

/// The derivatives of these three stay finite, at every order, where an exponential overflows.
Value sigmoid(Value x);
Value log_sigmoid(Value x);
Value log1p_exp(Value x);

/// x * log(y), but 0 where x is.
Value xlogy(Value x, Value y);

/// `y`, which only jumps as `inputs` move. Their gradients are zeros, and not None.
Value stepwise(Value y, const std::vector<Value>& inputs);

/// `value`, about to replace the elements of `old` without reading them. As in eager, the tensor
/// stays in the autograd graph, and what it held gets a gradient of zeros.
Value replacing(const Tensor& old, Value value);

/// The gradients of a function `y` of two inputs.
using PairRule = std::function<std::array<Value, 2>(Value grad, Value a, Value b, Value y)>;
Value with_derivatives(Value y, Value a, Value b, PairRule rule);

}  // namespace spotweld::ops
