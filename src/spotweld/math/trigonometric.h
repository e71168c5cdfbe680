#pragma once
#include "spotweld/kernel/kernel.h"

namespace spotweld::math {

Expr expand_sin(Expr x);
Expr expand_cos(Expr x);
Expr expand_tan(Expr x);
Expr expand_asin(Expr x);
Expr expand_acos(Expr x);
Expr expand_atan(Expr x);
Expr expand_atan2(Expr y, Expr x);

/// The rare path of sin, cos and tan.
Expr of_huge_angle(Fn fn, Expr x);

}  // namespace spotweld::math
