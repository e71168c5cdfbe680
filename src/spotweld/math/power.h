#pragma once
#include "spotweld/math/rare_paths.h"

namespace spotweld::math {

Expr expand_pow(Expr x, Expr y);
Expr expand_hypot(Expr x, Expr y);

/// Squares and multiplies, only as often as the largest exponent in a vector needs.
Expr expand_integer_power(Expr base, Expr exponent);
RarePath integer_power_step(Expr product, Expr base, Expr exponent);

}  // namespace spotweld::math
