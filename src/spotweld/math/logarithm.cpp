#include "spotweld/math/logarithm.h"

#include <numbers>

#include "spotweld/math/coefficients.h"
#include "spotweld/math/exponential.h"
#include "spotweld/math/floats.h"

namespace spotweld::math {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

/// The power of two, 2^k, that brings a positive number between sqrt(1/2) and sqrt(2).
class Normaliser {
 public:
  /// For the number that has these bits, in the format of `like`.
  Normaliser(Expr bits, Expr like)
      : dtype_(like.dtype()),
        format_(format_of(like)),
        distance_(bits_of(like.constant_like(std::numbers::sqrt2)) - bits) {}

  Expr k() const {
    // Few vector units convert from 64-bit integers.
    return cast(cast(distance_ >> format_.fraction_bits, DType::I32), dtype_);
  }

  /// The float with these bits, times 2^k.
  Expr scale(Expr bits) const {
    return bitcast(bits + (distance_ & format_.exponent_step(-1)), dtype_);
  }

 private:
  DType dtype_;
  Format format_;
  Expr distance_;  // k is in its exponent field.
};

/// log(x) = log1p(f) - k log(2)
struct LogArgument {
  Expr k;
  Expr f;
};

LogArgument reduce_log_argument(Expr x) {
  // A subnormal gets the bits that it would have if exponent fields could be negative.
  const Format format = format_of(x);
  const Expr extended =
      bits_of(x * (1 / format.epsilon())) - format.exponent_step(format.fraction_bits);
  const Expr bits = select(x < format.least_normal(), extended, bits_of(x));

  const Normaliser normaliser(bits, x);
  return {normaliser.k(), normaliser.scale(bits) - 1};
}

Expr log_polynomial(Expr f) { return is_f32(f) ? horner(f, kLog) : split_horner(f, kLog); }

Expr log1p_of(Expr f) { return fma(log_polynomial(f) * f, f, f); }

/// Completes a logarithm of x that holds for positive finite numbers only.
Expr with_special_cases(Expr x, Expr logarithm) {
  const Expr not_positive = select(eq(x, 0), logarithm.constant_like(-kInfinity), kNan);
  return select(x > 0, select(x < kInfinity, logarithm, kInfinity), not_positive);
}

}  // namespace

Expr expand_log(Expr x) {
  const auto [k, f] = reduce_log_argument(x);
  return with_special_cases(x, fma(k, -ln2, log1p_of(f)));
}

Expr expand_log2(Expr x) {
  const auto [k, f] = reduce_log_argument(x);
  return with_special_cases(x, fma(log1p_of(f), log2e, -k));
}

Expr expand_log10(Expr x) {
  // Both constants come in two parts, so that powers of ten give whole numbers.
  const auto [k, f] = reduce_log_argument(x);
  const std::span<const double> of_2 = kLog10Of2.row_for(x);
  const std::span<const double> of_e = kLog10OfE.row_for(x);
  const Expr small = fma(k, -of_2[1], f * fma(log_polynomial(f) * f, of_e[0], of_e[1]));
  return with_special_cases(x, fma(k, -of_2[0], fma(f, of_e[0], small)));
}

Expr expand_log1p(Expr x) {
  // The rounded sum only chooses k. Then f = 2^k x - (1 - 2^k) keeps every bit of a small x.
  const Expr sum = x + 1;
  const Normaliser normaliser(bits_of(sum), x);
  const Expr four_times_power = normaliser.scale(bits_of(x.constant_like(4)));  // Never subnormal.
  const Expr f = normaliser.scale(bits_of(x)) - fma(four_times_power, -0.25, 1);
  return with_special_cases(sum, fma(normaliser.k(), -ln2, log1p_of(f)));
}

Expr expand_softplus(Expr x) {
  const Expr fraction = exp_short_of_overflow(-abs(x));
  return fast_max(x, 0) + (is_f32(x) ? series(fraction, kLogOfFraction) : expand_log1p(fraction));
}

Expr widening_log2(Expr x) {
  const auto [k, f] = reduce_log_argument(x);
  const Expr log1p_f = series(cast(f, DType::F64), kWideLog);
  return fma(log1p_f, log2e, cast(with_special_cases(x, -k), DType::F64));
}

Extended extended_log(Expr x) {
  // log1p(f) = 2 atanh(s) = 2 s + s^3 (2/3 + s^2 P(s^2)), where s = f / (2 + f).
  const auto [k, f] = reduce_log_argument(x);
  const Extended divisor = ordered_sum(x.constant_like(2), f);
  const Expr inverse = 1 / divisor.high;
  const Expr s = f * inverse;
  const Expr s_low = fma(-s, divisor.low, fma(-s, divisor.high, f)) * inverse;

  const Extended square = exact_product(s, s);
  const Extended cube = exact_product(square.high, s);
  const Extended factor = ordered_sum(x.constant_like(kTwoThirds.f64[0]),
                                      square.high * split_horner(square.high, kAtanh));
  const Extended tail = exact_product(cube.high, factor.high);
  Expr low = fma(cube.high, factor.low + kTwoThirds.f64[1], tail.low);
  low = fma(fma(square.low, s, cube.low), factor.high, low);
  // The slope of 2 atanh(s) is 2 / (1 - s^2).
  low = fma(s_low, fma(fma(square.high, 2, 2), square.high, 2), low);

  const Extended fraction = ordered_sum(s + s, tail.high);
  const Extended whole = exact_product(k, x.constant_like(-kLn2.f64[0]));
  const Extended total = ordered_sum(whole.high, fraction.high);
  return {with_special_cases(x, total.high),
          (total.low + fma(k, -kLn2.f64[1], whole.low)) + (fraction.low + low)};
}

}  // namespace spotweld::math
