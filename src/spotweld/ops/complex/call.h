#pragma once
#include <array>
#include <vector>

#include "spotweld/ops/complex/numbers.h"
#include "spotweld/ops/op_call.h"

namespace spotweld::ops {

/// The real and the imaginary part, as tensors whose strides count complex elements. So eager's
/// rules for real tensors give a complex result its dtype and its strides.
using Parts = std::array<Tensor, 2>;

/// One call with complex operands or results, as its decomposition sees it.
class ComplexCall : public OpCall {
 public:
  ComplexCall(Frame& frame, const Call& call) : OpCall(frame, call), frame_(frame) {}

  /// Whether it is a complex tensor, number or dtype, or a list with one.
  bool is_complex(const Operand& operand) const;
  /// Null for anything else.
  const Tensor* tensor_in(const Operand& operand) const;

  /// Of a tensor or a number. A real tensor is first copied, as eager does to convert it.
  Parts parts(const Operand& operand) const;
  /// The same, but a conjugate is copied too, as eager does for all but views.
  Parts resolved_parts(const Operand& operand) const;

  /// Runs an entry of the op table. `operands` may name `extras` by the Refs from `first_extra` on.
  std::vector<Tensor> run_real(const std::string& op, Operand::List operands,
                               const std::vector<Tensor>& extras) const;
  Ref first_extra() const { return {static_cast<int>(frame_.values.size())}; }

  ComplexCall with(const Call& other) const { return {frame_, other}; }

  /// Overwrites the first operand, and returns it.
  Tensor overwrite(Value pairs) const;

 private:
  Frame& frame_;
};

/// Whether its elements differ in a sign from what its memory holds.
inline bool has_signs(const Tensor& z) { return z.form().is_conjugate || z.form().is_negated; }

/// A new complex tensor, with the sizes and the strides of the new real tensor `like`.
Tensor complex_like(const Tensor& like, const Complex& z);

/// The view of `z` that `layout` is of its parts.
Tensor complex_view(const Tensor& z, const Layout& layout);

}  // namespace spotweld::ops
