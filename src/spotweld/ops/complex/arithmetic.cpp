// The elementwise ops that mix the parts of complex numbers.
#include <cmath>

#include "spotweld/ops/complex/table.h"
#include "spotweld/ops/elementwise.h"

namespace spotweld::ops {
namespace {

/// The first operands of a call, promoted and broadcast.
class Operands {
 public:
  Operands(const ComplexCall& op, size_t count)
      : op_(op), reals_(op, real_parts(op, count), Takes::AsFloat) {
    if (is_half(reals_.dtype()))
      fail(ErrorKind::Unsupported, "kernels have no complex numbers of 16-bit floats");
  }

  /// It reads the operand itself and no copy, so that a gradient needs none.
  Complex operator[](size_t i) const {
    const Operand& operand = op_.call().operands[i];
    if (!op_.is_complex(operand)) {
      const Value re = op_.tensor(i).operand(reals_.dtype());
      return {re, re.constant_like(0)};
    }
    const auto [re, im] = op_.parts(operand);
    return {re.operand(reals_.dtype()), im.operand(reals_.dtype())};
  }

  Tensor result(const Complex& z) const { return complex_like(reals_.result(z.re), z); }
  Tensor mask(Value value) const { return reals_.mask(value); }

 private:
  static std::vector<Tensor> real_parts(const ComplexCall& op, size_t count) {
    std::vector<Tensor> reals;
    for (size_t i = 0; i < count; ++i) reals.push_back(op.resolved_parts(op.call().operands[i])[0]);
    return reals;
  }

  const ComplexCall& op_;
  Elementwise reals_;
};

ComplexDecomposition function(Complex (*formula)(const Complex&)) {
  return [formula](const ComplexCall& op) {
    const Operands x(op, 1);
    return x.result(formula(x[0]));
  };
}

ComplexDecomposition function(Complex (*formula)(const Complex&, const Complex&)) {
  return [formula](const ComplexCall& op) {
    if (op.has(2)) fail(ErrorKind::Unsupported, "complex quotients cannot be rounded");
    const Operands x(op, 2);
    return x.result(formula(x[0], x[1]));
  };
}

Tensor magnitude(const ComplexCall& op) {
  const auto [re, im] = op.parts(op.call().operands[0]);
  return op.result(modulus({re.value(), im.value()}), re.dtype(), copy_strides(re.layout()));
}

Tensor angle(const ComplexCall& op) {
  const auto [re, im] = op.parts(op.call().operands[0]);
  return op.result(phase({re.value(), im.value()}), re.dtype());
}

Tensor raise(const ComplexCall& op, double exponent) {
  if (!std::isfinite(exponent)) fail(ErrorKind::Unsupported, "the exponent is not finite");
  const Operands x(op, 1);
  return x.result(power(x[0], exponent));
}

Tensor compare(const ComplexCall& op) {
  const Operands x(op, 2);
  const Value is_same = eq(x[0].re, x[1].re) & eq(x[0].im, x[1].im);
  return x.mask(op.name() == "eq" ? is_same : ~is_same);
}

/// For the ops that make a complex tensor of two real ones.
ComplexDecomposition joining(Complex (*formula)(Value, Value)) {
  return [formula](const ComplexCall& op) {
    const Tensor a = op.tensor(0);
    const Tensor b = op.tensor(1);
    if (a.form().is_complex || b.form().is_complex || a.dtype() != b.dtype())
      fail(ErrorKind::Unsupported, "needs real tensors of one dtype");
    const Elementwise x(op, {a, b}, Takes::Floats);
    const Complex z = formula(x[0], x[1]);
    return complex_like(x.result(z.re), z);
  };
}

}  // namespace

void add_complex_arithmetic(ComplexTable& table) {
  table.add({"complex"}, joining([](Value re, Value im) { return Complex{re, im}; }));
  table.add({"polar"}, joining(from_polar));

  table.add_with_in_place({"mul.Tensor", "mul.Scalar"}, function(product));
  table.add_with_in_place({"div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode",
                           "true_divide.Tensor", "true_divide.Scalar"},
                          function(quotient));
  table.add_with_in_place({"reciprocal"}, function(inverse));
  table.add_with_in_place({"sgn"}, function(direction));
  table.add_with_in_place({"exp"}, function(exponential));
  table.add_with_in_place({"log"}, function(logarithm));
  table.add_with_in_place({"sqrt"}, function(square_root));
  table.add_with_in_place({"square"}, [](const ComplexCall& op) { return raise(op, 2); });
  table.add_with_in_place({"rsqrt"}, function(inverse_root));
  table.add_with_in_place({"pow.Tensor_Scalar"},
                          [](const ComplexCall& op) { return raise(op, op.real(1)); });
  table.add({"conj_physical", "_conj_physical"}, [](const ComplexCall& op) {
    const auto [re, im] = op.parts(op.call().operands[0]);
    return complex_like(re.copy(re.sizes(), copy_strides(re.layout())), {re.value(), -im.value()});
  });

  table.add({"abs", "absolute"}, magnitude);
  table.add({"angle"}, angle);
  table.add({"eq.Tensor", "eq.Scalar", "ne.Tensor", "ne.Scalar"}, compare);
  table.add({"isnan"}, [](const ComplexCall& op) {
    const Operands x(op, 1);
    return x.mask(is_nan(x[0].re) | is_nan(x[0].im));
  });
}

}  // namespace spotweld::ops
