#include "spotweld/math/power.h"

#include "spotweld/math/exponential.h"
#include "spotweld/math/floats.h"
#include "spotweld/math/logarithm.h"

namespace spotweld::math {
namespace {

Expr widen(Expr x) { return cast(x, DType::F64); }

/// Infinities count as whole.
Expr is_whole(Expr x) { return eq(round(x), x); }

/// The exponential magnifies the logarithm's error by up to 700, so that needs spare bits.
Expr positive_power(Expr x, Expr y) {
  if (is_f32(x)) return narrowing_exp2(widen(y) * widening_log2(x));
  const Extended logarithm = extended_log(x);
  const Extended product = exact_product(y, logarithm.high);
  return exp_of_extended({product.high, fma(y, logarithm.low, product.low)});
}

Expr length_of(Expr x, Expr y) {
  if (is_f32(x)) return cast(sqrt(fma(widen(x), widen(x), widen(y) * widen(y))), DType::F32);
  const Expr is_first = abs(x) > abs(y);
  const Expr longer = abs(select(is_first, x, y));
  // Scaled, so that the larger square neither overflows nor loses bits.
  const auto factor = [&](double if_huge) {
    return select(longer > 0x1p450, if_huge,
                  select(longer < 0x1p-450, x.constant_like(1 / if_huge), 1));
  };
  const Expr a = longer * factor(0x1p-600);
  const Expr b = select(is_first, y, x) * factor(0x1p-600);
  return sqrt(fma(a, a, b * b)) * factor(0x1p600);
}

}  // namespace

Expr expand_pow(Expr x, Expr y) {
  const Expr magnitude = positive_power(abs(x), y);

  const Expr whole = is_whole(y);
  const Expr odd = whole & ~is_whole(y * 0.5);
  const Expr complex = (x < 0) & (x > -kInfinity) & ~whole;
  // Where the exponent above is 0 * infinity or 0 * NaN.
  const Expr one = eq(y, 0) | eq(x, 1) | (eq(x, -1) & eq(abs(y), kInfinity));
  return select(one, 1, select(complex, kNan, select(odd, copysign(magnitude, x), magnitude)));
}

Expr expand_hypot(Expr x, Expr y) {
  // An infinite side decides the length even if the other is NaN.
  return select(eq(abs(x), kInfinity) | eq(abs(y), kInfinity), kInfinity, length_of(x, y));
}

Expr expand_integer_power(Expr base, Expr exponent) {
  // Only 1 and -1 have whole reciprocals, and the exponent's last bit decides them.
  const Expr lowest = select(ne(exponent & 1, 0), base, 1);
  const Expr start = select((exponent < 0) & ne(abs(base), 1), 0, lowest);
  return base.kernel().library(Fn::Pow, exponent > 1, start, std::array{base, exponent});
}

RarePath integer_power_step(Expr product, Expr base, Expr exponent) {
  const Expr square = base * base;
  const Expr rest = exponent >> 1;
  return {{select(ne(rest & 1, 0), product * square, product), square, rest}, rest > 1};
}

}  // namespace spotweld::math
