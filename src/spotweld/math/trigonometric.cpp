#include "spotweld/math/trigonometric.h"

#include <numbers>

#include "spotweld/math/coefficients.h"
#include "spotweld/math/floats.h"
#include "spotweld/math/library.h"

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

Angle reduce_angle(Expr x, int extra_quarter_turns) {
  const Expr a = abs(x);
  const Nearest n(a, 2 / pi, extra_quarter_turns);
  const Expr r = subtract_multiple(a, n.value(), kHalfPi);
  const Expr square = r * r;
  const Expr quadrant = n.low_bits();
  return {.odd = ne(quadrant & 1, 0),
          .half_turn = (quadrant & 2) << (8 * byte_size(x.dtype()) - 2),
          .sin_r = odd_series(r, square, kSin),
          .cos_r = one_plus_series(square, kCos)};
}

Expr sine_of(const Angle& angle) {
  return flip_sign(select(angle.odd, angle.cos_r, angle.sin_r), angle.half_turn);
}

/// Huge arguments need hundreds of bits of pi.
Expr unless_huge(Fn fn, Expr x, Expr usual) {
  return by_library_where(abs(x) > (is_f32(x) ? 0x1p20 : 0x1p40), fn, x, usual);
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

Expr expand_sin(Expr x) {
  return unless_huge(Fn::Sin, x, flip_sign(sine_of(reduce_angle(x, 0)), sign_bit(x)));
}

Expr expand_cos(Expr x) { return unless_huge(Fn::Cos, x, sine_of(reduce_angle(x, 1))); }

Expr expand_tan(Expr x) {
  const Angle angle = reduce_angle(x, 0);
  const Expr tangent =
      select(angle.odd, -angle.cos_r, angle.sin_r) / select(angle.odd, angle.sin_r, angle.cos_r);
  return unless_huge(Fn::Tan, x, flip_sign(tangent, sign_bit(x)));
}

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
