#include "spotweld/math/hyperbolic.h"

#include <numbers>

#include "spotweld/math/coefficients.h"
#include "spotweld/math/exponential.h"
#include "spotweld/math/floats.h"
#include "spotweld/math/logarithm.h"

namespace spotweld::math {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

/// exp(a) / 2 for a >= 0, which is finite a little beyond where exp(a) is.
Expr half_exp(Expr a) {
  const auto [n, r] = reduce_exp_argument(fast_min(a, (format_of(a).bias + 3) * ln2));
  return call(Fn::Scale, series(r, kExpm1) + 1, n - 1);
}

/// log1p(argument), which tends to log(2a) as `a` grows. The argument may overflow by then.
Expr log1p_or_limit(Expr argument, Expr a) {
  const Expr large = a > 1 / format_of(a).epsilon();
  const Expr logarithm = expand_log1p(select(large, a, argument));
  return select(large, logarithm + ln2, logarithm);
}

}  // namespace

Expr expand_sinh(Expr x) {
  const Expr a = abs(x);
  const Expr half = half_exp(a);
  return copysign(select(a < 1, odd_series(a, a * a, kSinh), half - 0.25 / half), x);
}

Expr expand_cosh(Expr x) {
  const Expr half = half_exp(abs(x));
  return half + 0.25 / half;
}

Expr expand_tanh(Expr x) {
  // h / (h + 1) with h = expm1(2a) / 2 has no cancellation near 0, and cannot exceed 1.
  constexpr double kSaturated = 20;  // Even in f64, h + 1 rounds to h.
  const Expr a = fast_min(abs(x), kSaturated);
  const Nearest n(a, 2 * log2e, format_of(x).bias);
  // One part of log(2) is enough: tanh flattens faster than the error grows.
  const Expr r = fma(n.value(), -ln2 / 2, a);
  const Expr power = n.as_exponent();
  const Expr h = fma(power, series(r, kHalfExpm1), fma(power, 0.5, -0.5));
  return copysign(h / (h + 1), x);
}

Expr expand_asinh(Expr x) {
  const Expr a = abs(x);
  return copysign(log1p_or_limit(fma(a, a / (sqrt(fma(a, a, 1)) + 1), a), a), x);
}

Expr expand_acosh(Expr x) {
  const Expr t = x - 1;
  return select(x < 1, kNan, log1p_or_limit(t + sqrt(fma(t, t, t + t)), x));
}

Expr expand_atanh(Expr x) {
  const Expr a = abs(x);
  return copysign(expand_log1p((a + a) / (1 - a)) * 0.5, x);
}

}  // namespace spotweld::math
