#include "spotweld/math/widened.h"

#include <numbers>

#include "spotweld/math/coefficients.h"
#include "spotweld/math/exponential.h"
#include "spotweld/math/floats.h"
#include "spotweld/math/library.h"
#include "spotweld/math/logarithm.h"

namespace spotweld::math {
namespace {

Expr widen(Expr x) { return cast(x, DType::F64); }

/// Infinities count as whole.
Expr is_whole(Expr x) { return eq(round(x), x); }

}  // namespace

Expr expand_pow_f32(Expr x, Expr y) {
  const Expr magnitude = narrowing_exp2(widen(y) * widening_log2(abs(x)));

  const Expr whole = is_whole(y);
  const Expr odd = whole & ~is_whole(y * 0.5);
  const Expr complex = (x < 0) & (x > -kInfinity) & ~whole;
  // Where the exponent above is 0 * infinity or 0 * NaN.
  const Expr one = eq(y, 0) | eq(x, 1) | (eq(x, -1) & eq(abs(y), kInfinity));
  return select(one, 1, select(complex, kNan, select(odd, copysign(magnitude, x), magnitude)));
}

Expr expand_hypot_f32(Expr x, Expr y) {
  const Expr length = cast(sqrt(fma(widen(x), widen(x), widen(y) * widen(y))), DType::F32);
  // An infinite side decides the length even if the other is NaN.
  return select(eq(abs(x), kInfinity) | eq(abs(y), kInfinity), kInfinity, length);
}

Expr expand_lgamma_f32(Expr x) {
  const Expr wide = widen(x);
  const Expr log_x = widening_log2(x) * std::numbers::ln2;

  // The roots at 1 and 2 are factored out. Below 1, lgamma(x) = lgamma(x + 1) - log(x).
  const Expr below_one = wide < 1;
  const Expr t = select(below_one, wide - 1, wide - 2);
  const Expr near_roots = fma(t, t, t) * horner(t, kLgamma) + select(below_one, -log_x, 0);
  const Expr stirling = fma(wide - 0.5, log_x - 1, horner(1 / wide, kStirling));

  // Negative numbers have two more roots between each pair of poles.
  const Expr positive = cast(select(wide < 3, near_roots, stirling), DType::F32);
  return by_library_where(x < 0, Fn::Lgamma, x, positive);
}

}  // namespace spotweld::math
