// The f32 functions that compute in f64, whose range and spare bits save a great deal of care.
#pragma once
#include "spotweld/kernel/kernel.h"

namespace spotweld::math {

Expr expand_pow_f32(Expr x, Expr y);
Expr expand_hypot_f32(Expr x, Expr y);
Expr expand_lgamma_f32(Expr x);

}  // namespace spotweld::math
