#include "spotweld/math/gaussian.h"

#include <cmath>
#include <numbers>

#include "spotweld/math/coefficients.h"
#include "spotweld/math/exponential.h"
#include "spotweld/math/floats.h"

namespace spotweld::math {
namespace {

/// 2^(a P(a) + offset) = power * 2^r, with |r| at most 1/2. The product a P(a) is never rounded.
struct Exp2Argument {
  Expr power;
  Expr r;
};

Exp2Argument reduce_exponent(Expr a, const Table& polynomial, int offset) {
  const Expr p = horner(a, polynomial);
  const Nearest n(a, p, format_of(a).bias + offset);
  return {n.as_exponent(), fma(a, p, -n.value())};
}

/// 2^offset * erfc(|x| * sqrt(rate)), to a small relative error however far out. `rate` is a power
/// of two, so that the Gaussian's exponent, which magnifies any rounding, can be kept exact.
Expr upper_tail(Expr x, double rate, int offset) {
  const double limit = (is_f32(x) ? 10.1 : 27.3) / std::sqrt(rate);  // The result is 0 by here.
  const Expr magnitude = fast_min(abs(x), limit);

  const Expr slope = magnitude * -rate;
  const Expr exponent = slope * magnitude;
  const auto [n, r] = reduce_exp_argument(exponent);
  const Expr expm1_r = series(r + fma(slope, magnitude, -exponent), kExpm1);

  const Expr a = magnitude * std::sqrt(rate);
  const Expr u = a / (a + 3);
  const Expr excess = u * horner(u - 0.5, kErfc);
  const Expr product = fma(excess, expm1_r, excess + expm1_r) + 1;
  const Expr quotient = product / fma(magnitude, 2 * std::sqrt(rate), 1);
  return scale_unless(magnitude >= limit, quotient, offset == 0 ? n : n + offset);
}

/// For a >= 0. The logarithm of erfc is nearly a parabola, so one polynomial covers every a.
Expr erf_f32(Expr a) {
  constexpr double kSaturated = 4;
  const auto [power, r] = reduce_exponent(fast_min(a, kSaturated), kErfExponent, 0);
  return fma(-(power * r), horner(r, kExp2m1), 1 - power);
}

Expr erf_f64(Expr a) {
  constexpr double kSaturated = 6;
  const Expr far = clamp(a, 1, kSaturated);
  const auto [n, r] = reduce_exp_argument(-far * far);
  const Expr gaussian = Nearest(n, 1, kF64.bias).as_exponent() * fma(split_horner(r, kExp), r, 1);
  return select(a < 1, fma(split_horner(a * a, kErf), a, a),
                fma(-gaussian, split_horner(1 / far - 0.5, kErfTail), 1));
}

/// normal_cdf(-|x|), as short as an absolute error of one rounding allows: GELU spends its time
/// here.
Expr normal_tail_f32(Expr x) {
  // Where a P(a) rounds to -126. That makes `power` exactly 0, with no select and no underflow.
  constexpr double kVanished = 12.29;
  const auto [power, r] = reduce_exponent(fast_min(abs(x), kVanished), kNormalExponent, -1);
  return power * one_plus_series(r, kExp2);
}

}  // namespace

Expr expand_erf(Expr x) { return copysign(is_f32(x) ? erf_f32(abs(x)) : erf_f64(abs(x)), x); }

Expr expand_erfc(Expr x) {
  const Expr tail = upper_tail(x, 1, 0);
  return select(x < 0, 2 - tail, tail);
}

Expr expand_normal_cdf(Expr x) {
  const Expr tail = is_f32(x) ? normal_tail_f32(x) : upper_tail(x, 0.5, -1);
  return select(x > 0, 1 - tail, tail);
}

Expr piecewise_normal_cdf(Expr x) {
  // 2 + 1.1a spans two binades, so its bits number 16 short pieces and then 16 twice as long.
  constexpr double kInLastPiece = 5.4;  // That one is 0.
  const Expr a = fast_min(abs(x), kInLastPiece);
  const Expr tail = piecewise(a, bits_of(fma(a, 1.1, 2)) >> 19, kNormalPieces);
  return select(x > 0, 1 - tail, tail);
}

}  // namespace spotweld::math
