#pragma once
#include "spotweld/kernel/kernel.h"

namespace spotweld::math {

Expr expand_lgamma_f32(Expr x);
Expr expand_lgamma_f64(Expr x);

}  // namespace spotweld::math
