#include "spotweld/math/exponential.h"

#include <numbers>

#include "spotweld/math/coefficients.h"
#include "spotweld/math/floats.h"

namespace spotweld::math {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

// From here down, exp(x) is lost beside 1 even in f64.
constexpr double kSaturated = -40;

/// 2^x rounds to zero below `low`, and overflows at `high`.
struct Limits {
  double low;
  double high;
};

Limits exp2_limits(Format format) {
  return {-1.0 * (format.bias + format.fraction_bits), format.bias + 1.25};
}

Expr exp2_within(Expr x, Limits limits, const Table& polynomial) {
  const Expr clamped = clamp(x, limits.low, limits.high);
  const Expr n = round(clamped);
  return scale_unless(x <= limits.low, one_plus_series(clamped - n, polynomial), n);
}

}  // namespace

ExpArgument reduce_exp_argument(Expr x) {
  const Expr n = Nearest(x, log2e).value();
  return {n, subtract_multiple(x, n, kLn2)};
}

Expr scale_unless(Expr vanishes, Expr value, Expr n) {
  return call(Fn::Scale, select(vanishes, 0, value), n);
}

Expr expand_exp(Expr x) {
  return exp_short_of_overflow(fast_min(x, exp2_limits(format_of(x)).high * ln2));
}

Expr exp_short_of_overflow(Expr x) {
  const double low = exp2_limits(format_of(x)).low * ln2;
  const auto [n, r] = reduce_exp_argument(fast_max(x, low));
  return scale_unless(x < low, one_plus_series(r, kExp), n);
}

Expr one_plus_exp(Expr x) {
  const Format format = format_of(x);
  const Expr clamped = clamp(x, kSaturated, exp2_limits(format).high * ln2);
  // 2^(n - 1) times 2 exp(r): 2^n itself overflows just before the result does.
  const Nearest n(clamped, log2e, format.bias - 1);
  const Expr r = subtract_multiple(clamped, n.value(), kLn2);
  return fma(n.as_exponent(), fma(horner(r, kExp, 2), r, 2), 1);
}

Expr expand_exp2(Expr x) { return exp2_within(x, exp2_limits(format_of(x)), kExp2); }

Expr narrowing_exp2(Expr x) {
  return cast(exp2_within(x, exp2_limits(kF32), kWideExp2), DType::F32);
}

Expr exp_of_extended(Extended x) {
  // Just below the least float, results still round up to it.
  const double low = (exp2_limits(kF64).low - 1) * ln2;
  const Expr clamped = clamp(x.high, low, exp2_limits(kF64).high * ln2);
  const Expr n = Nearest(clamped, log2e).value();
  const Expr leading = fma(n, -kLn2.f64[0], clamped);
  const Expr trailing = fma(n, -kLn2.f64[1], select(eq(clamped, x.high), x.low, 0));
  const Extended r = ordered_sum(leading, trailing);
  const Extended start = ordered_sum(n.constant_like(1), r.high);
  const Expr rest =
      fma(split_horner(r.high, kExpm1) * r.high, r.high, fma(r.low, start.high, start.low));
  return scale_unless(x.high < low, start.high + rest, n);
}

Expr expand_expm1(Expr x) {
  const Format format = format_of(x);
  const Expr clamped = clamp(x, kSaturated, exp2_limits(format).high * ln2);

  // 2^n expm1(r) + (2^n - 1), in halves: 2^n itself overflows just before the result does.
  const Nearest n(clamped, log2e, format.bias - 1);
  const Expr half_power = n.as_exponent();
  const Expr r = subtract_multiple(clamped, n.value(), kLn2);
  const Expr half = fma(half_power, series(r, kExpm1), half_power - 0.5);
  // Halving would round a subnormal x.
  return select(abs(x) < format.epsilon() / 4, x, half + half);
}

}  // namespace spotweld::math
