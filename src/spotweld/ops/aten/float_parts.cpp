// Ops on the exponent and the last digit of a float.
#include <cmath>
#include <numbers>

#include "spotweld/ops/composer.h"
#include "spotweld/ops/elementwise.h"

namespace spotweld::ops {
namespace {

DType integer_like(Value x) { return x.dtype() == DType::F32 ? DType::I32 : DType::I64; }

/// x * 2^n, also where the power alone would overflow.
Value scaled(Value x, Value n) {
  constexpr double kStep = 2000;  // Fn::Scale takes little more.
  const Value exponent = cast(n, DType::F64);
  const Value most = clamp(exponent, -kStep, kStep);
  const Value rest = clamp(exponent - most, -kStep, kStep);
  const Value y = call(Fn::Scale, call(Fn::Scale, cast(x, DType::F64), rest), most);
  const auto rule = [](Value grad, Value /*x*/, Value power, Value /*y*/) {
    return std::array{scaled(grad, power), Value()};
  };
  // Eager does not save the tensor that the exponent came from.
  return with_derivatives(cast(y, x.dtype()), x, distinct(exponent), rule);
}

Tensor ldexp(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const Tensor n = op.tensor(1);
  if (is_float(x.dtype()) && !is_float(n.dtype())) {
    require_dtype(n.dtype(), Takes::Numbers);
    return Elementwise(op, {x, n}, x.dtype()).result(scaled(x.operand(), n.value()));
  }
  if (is_float(x.dtype()) && x.dtype() != n.dtype())
    fail(ErrorKind::Unsupported, "mixes {} with {}", to_string(x), to_string(n));
  Composer call(op);
  const Tensor product = call("mul.Tensor", {x, call("pow.Scalar", {2.0, n})});
  const auto rule = [](Value grad, Value /*x*/, Value power, Value y) {
    return std::array{grad * pow(2, power), grad * y * std::numbers::ln2};
  };
  const DType dtype = product.dtype();
  return op.result(with_derivatives(product.operand(), x.operand(dtype), n.operand(dtype), rule),
                   dtype, product.layout().strides);
}

Results frexp(const OpCall& op) {
  const Tensor input = op.tensor(0);
  if (!is_float(input.dtype())) reject("takes only floats, but got {}", to_string(input));
  const Value x = cast(input.value(), compute_dtype(input.dtype()));
  const int fraction_bits = x.dtype() == DType::F32 ? 23 : 52;
  const int exponent_of_half = x.dtype() == DType::F32 ? 126 : 1022;
  // A subnormal number has no leading bit, so small ones are scaled up first.
  const Value is_small = abs(x) < 1;
  const Value normal = abs(select(is_small, x * std::ldexp(1.0, fraction_bits), x));
  const Value field = cast(bitcast(normal, integer_like(x)) >> fraction_bits, DType::I32);
  const Value exponent =
      select(is_finite(x) & ne(x, 0),
             select(is_small, field - fraction_bits, field) - exponent_of_half, 0);
  const Dims strides = copy_strides(input.layout());
  return {op.result(scaled(x, -exponent), input.dtype(), strides),
          op.result(exponent, DType::I32, strides)};
}

Tensor nextafter(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::Floats);
  if (x.dtype() == DType::F16) fail(ErrorKind::Unsupported, "steps through f16");
  const auto rounded = [&](size_t i) { return cast(op.tensor(i).value(x.dtype()), x[i].dtype()); };
  const Value from = rounded(0);
  const Value to = rounded(1);
  const int64_t unit = x.dtype() == DType::BF16 ? 1 << 16 : 1;  // It is the top half of an f32.
  const Value size = bitcast(abs(from), integer_like(from));
  const Value grows = eq(from, 0) | eq(to > from, from > 0);
  const Value next = copysign(bitcast(select(grows, size + unit, size - unit), from.dtype()),
                              select(eq(from, 0), to, from));
  const Value y = select(is_nan(from) | is_nan(to), from + to, select(eq(from, to), to, next));
  return x.result(with_derivatives(y, from, to, [](Value grad, Value a, Value b, Value /*y*/) {
    return std::array{select(ne(a, b), grad, 0), zero_gradient(grad, b)};
  }));
}

}  // namespace

void add_float_parts(Table& table) {
  table.add({"ldexp.Tensor"}, ldexp);
  table.add({"frexp.Tensor"}, frexp);
  table.add_with_in_place({"nextafter"}, nextafter);
}

}  // namespace spotweld::ops
