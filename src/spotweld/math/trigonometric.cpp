#include "spotweld/math/trigonometric.h"

#include <numbers>
#include <vector>

#include "spotweld/math/coefficients.h"
#include "spotweld/math/extended.h"
#include "spotweld/math/floats.h"
#include "spotweld/math/rare_paths.h"

namespace spotweld::math {
namespace {

using std::numbers::pi;

/// |x| as a whole number of quarter turns and a remainder r, with |r| about pi / 4 at most.
struct Angle {
  Expr odd;        ///< Whether the number of quarter turns is.
  Expr half_turn;  ///< A sign bit, set in the third and fourth quadrants.
  Expr sin_r;
  Expr cos_r;
};

Angle angle_of(const Nearest& quarter_turns, Expr r) {
  const Expr square = r * r;
  const Expr quadrant = quarter_turns.low_bits();
  return {.odd = ne(quadrant & 1, 0),
          .half_turn = (quadrant & 2) << (8 * byte_size(r.dtype()) - 2),
          .sin_r = odd_series(r, square, kSin),
          .cos_r = one_plus_series(square, kCos)};
}

Angle reduce_angle(Expr x, int extra_quarter_turns) {
  const Expr a = abs(x);
  const Nearest n(a, 2 / pi, extra_quarter_turns);
  return angle_of(n, subtract_multiple(a, n.value(), kHalfPi));
}

/// Floats whose sum is |x| * 2 / pi, less some multiple of 4, to far more bits than x has.
///
/// Each digit of 2 / pi has 53 bits. The first ones only add multiples of 4 to a large x, so each
/// lane shifts them out. The products with the next few are exact as pairs of floats.
std::vector<Expr> quarter_turns_in(Expr x) {
  constexpr int kBits = 53;
  const size_t used = is_f32(x) ? 3 : 5;
  Expr a = cast(abs(x), DType::F64);
  std::vector<Expr> digits;
  for (const double digit : kDigitsOfTwoOverPi) digits.push_back(a.constant_like(digit));
  for (size_t shift = is_f32(x) ? 1 : 16; shift > 0; shift /= 2) {
    const int bits = kBits * static_cast<int>(shift);
    const Expr skips = a >= std::ldexp(4.0, bits + format_of(x).fraction_bits);
    a = select(skips, a * std::ldexp(1.0, -bits), a);
    for (size_t i = 0; i < used + shift - 1 && i + shift < digits.size(); ++i)
      digits[i] = select(skips, digits[i + shift], digits[i]);
  }
  std::vector<Expr> terms;
  for (size_t i = 0; i < used; ++i) {
    const Expr scaled = a * std::ldexp(1.0, -kBits * static_cast<int>(i + 1));
    terms.push_back(scaled * digits[i]);
    if (i + 1 < used) terms.push_back(exact_product(scaled, digits[i]).low);
  }
  // Only these can exceed 2.
  for (Expr& term : std::span(terms).first(3)) term = fma(round(term * 0.25), -4, term);
  return terms;
}

/// Replaces the first `count` terms by their rounded sum, and the errors of that sum.
void distil(std::vector<Expr>& terms, size_t count) {
  for (size_t i = 1; i < count; ++i) {
    const Extended sum = exact_sum(terms[0], terms[i]);
    terms[0] = sum.high;
    terms[i] = sum.low;
  }
}

Angle reduce_huge_angle(Expr x, int extra_quarter_turns) {
  std::vector<Expr> terms = quarter_turns_in(x);
  distil(terms, is_f32(x) ? 3 : 5);
  const Expr n = round(terms[0]);
  terms[0] = terms[0] - n;
  // Up to 62 bits of an f64 have just cancelled.
  if (!is_f32(x)) distil(terms, 7);
  Expr low = terms[1];
  for (const Expr term : std::span(terms).subspan(2)) low = low + term;
  const std::span<const double> half_pi = kHalfPi.f64;
  const Expr r = fma(terms[0], half_pi[0], fma(low, half_pi[0], terms[0] * half_pi[1]));
  return angle_of(Nearest(cast(n, x.dtype()), 1, extra_quarter_turns), cast(r, x.dtype()));
}

/// sin, cos or tan.
Expr of_angle(Fn fn, Expr x, Angle (*reduce)(Expr, int)) {
  const Angle angle = reduce(x, fn == Fn::Cos ? 1 : 0);
  if (fn == Fn::Tan) {
    const Expr tangent =
        select(angle.odd, -angle.cos_r, angle.sin_r) / select(angle.odd, angle.sin_r, angle.cos_r);
    return flip_sign(tangent, sign_bit(x));
  }
  const Expr sine = flip_sign(select(angle.odd, angle.cos_r, angle.sin_r), angle.half_turn);
  return fn == Fn::Sin ? flip_sign(sine, sign_bit(x)) : sine;
}

/// Huge arguments need hundreds of bits of pi.
Expr of_any_angle(Fn fn, Expr x) {
  return rarely(abs(x) > (is_f32(x) ? 0x1p20 : 0x1p40), fn, x, of_angle(fn, x, reduce_angle));
}

/// quarter_turns * pi / 2 - angle
Expr complement(int quarter_turns, Expr angle) {
  const std::span<const double> half_pi = kHalfPi.row_for(angle);
  return (quarter_turns * half_pi[0] - angle) + quarter_turns * half_pi[1];
}

/// asin(|x|) or, where that is too steep for a polynomial, acos(|x|).
struct Arc {
  Expr is_acos;
  Expr angle;
};

Arc arc_of(Expr x) {
  // acos(a) = 2 asin(sqrt((1 - a) / 2))
  const Expr a = abs(x);
  const Expr steep = a > 0.5;
  const Expr square = select(steep, fma(a, -0.5, 0.5), a * a);
  return {steep, odd_series(select(steep, sqrt(square) * 2, a), square, kAsin)};
}

/// The angle in the first quadrant whose tangent is `ratio`, or 1 / `ratio` where `inverted`.
Expr first_quadrant_atan(Expr ratio, Expr inverted) {
  const Expr angle = odd_series(ratio, ratio * ratio, kAtan);
  return select(inverted, complement(1, angle), angle);
}

}  // namespace

Expr expand_sin(Expr x) { return of_any_angle(Fn::Sin, x); }
Expr expand_cos(Expr x) { return of_any_angle(Fn::Cos, x); }
Expr expand_tan(Expr x) { return of_any_angle(Fn::Tan, x); }

Expr of_huge_angle(Fn fn, Expr x) { return of_angle(fn, x, reduce_huge_angle); }

Expr expand_asin(Expr x) {
  const auto [is_acos, angle] = arc_of(x);
  return copysign(select(is_acos, complement(1, angle), angle), x);
}

Expr expand_acos(Expr x) {
  const auto [is_acos, angle] = arc_of(x);
  return select(is_acos, select(x < 0, complement(2, angle), angle),
                complement(1, copysign(angle, x)));
}

Expr expand_atan(Expr x) {
  const Expr a = abs(x);
  const Expr steep = a > 1;
  return copysign(first_quadrant_atan(select(steep, 1 / a, a), steep), x);
}

Expr expand_atan2(Expr y, Expr x) {
  const Expr rise = abs(y);
  const Expr run = abs(x);
  const Expr steep = rise > run;
  const Expr quotient = select(steep, run, rise) / select(steep, rise, run);
  // C takes 0 / 0 as 0, and infinity / infinity as 1.
  const Expr ratio = select(eq(rise, run), cast(run > 0, x.dtype()), quotient);
  const Expr angle = first_quadrant_atan(ratio, steep);
  return copysign(select(bits_of(x) < 0, complement(2, angle), angle), y);
}

}  // namespace spotweld::math
