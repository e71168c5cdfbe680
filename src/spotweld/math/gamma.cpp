#include "spotweld/math/gamma.h"

#include <numbers>

#include "spotweld/math/coefficients.h"
#include "spotweld/math/floats.h"
#include "spotweld/math/logarithm.h"
#include "spotweld/math/rare_paths.h"

namespace spotweld::math {
namespace {

/// exp(-lgamma(-a) - shifted), where `shifted` is lgamma(a), or below 1 lgamma(a + 1). It follows
/// from gamma(-a) gamma(a + 1) = -pi / sin(pi a), and is 0 at the poles.
Expr reflection_factor(Expr a) {
  const Expr r = abs(a - round(a));
  const Expr sine = odd_series(r, r * r, kSinPi);
  return select(a < 1, sine, sine * a);
}

}  // namespace

Expr expand_lgamma_f32(Expr x) {
  using std::numbers::ln2;
  const Expr a = cast(abs(x), DType::F64);
  const Expr log_a = widening_log2(abs(x)) * ln2;

  // The roots at 1 and 2 are factored out. Below 1, lgamma(a) = lgamma(a + 1) - log(a).
  const Expr below_one = a < 1;
  const Expr t = select(below_one, a - 1, a - 2);
  const Expr near_roots = fma(t, t, t) * split_horner(t, kLgamma);
  const Expr stirling = fma(a - 0.5, log_a - 1, horner(1 / a, kStirling));
  const Expr shifted = select(a < 3, near_roots, stirling);
  const Expr positive = cast(shifted - select(below_one, log_a, 0), DType::F32);

  const Expr negative = cast(fma(widening_log2(reflection_factor(a)), -ln2, -shifted), DType::F32);
  const Expr is_pole = eq(round(x), x);
  // Between each pair of poles below -2 lie two roots, where the terms cancel.
  const Expr cancels = (x < -2) & (abs(negative) * 16 < cast(abs(shifted), DType::F32) + 0.25);
  return rarely(cancels, Fn::Lgamma, x,
                select(x < 0, select(is_pole, kInfinity, negative), positive));
}

Expr expand_lgamma_f64(Expr x) {
  const Expr a = abs(x);
  const Extended log_a = extended_log(a);
  const Expr below_one = a < 1;
  const Expr t = select(below_one, a - 1, a - 2);
  const Expr near_roots = fma(t, t, t) * split_horner(t, kFullLgamma);
  const Expr w = 1 / fast_max(a, 3);
  // Beyond the clamp the square would only underflow.
  const Expr square = fast_max(w, 0x1p-60) * fast_max(w, 0x1p-60);
  const Expr tail = fma(w, horner(square, kFullStirling), kStirlingOffset.f64[0]);
  const Expr stirling = fma(a - 0.5, (log_a.high - 1) + log_a.low, tail);
  // lgamma(a), or below 1 lgamma(a + 1).
  const Expr shifted = select(a < 3, near_roots, stirling);
  const Expr positive = select(below_one, (shifted - log_a.low) - log_a.high, shifted);

  const Expr negative = -expand_log(reflection_factor(a)) - shifted;
  return select(eq(a, kInfinity) | ((x < 0) & eq(round(x), x)), kInfinity,
                select(x < 0, negative, positive));
}

}  // namespace spotweld::math
