#pragma once
#include "spotweld/kernel/kernel.h"

namespace spotweld::math {

Expr expand_sinh(Expr x);
Expr expand_cosh(Expr x);
Expr expand_tanh(Expr x);
Expr expand_asinh(Expr x);
Expr expand_acosh(Expr x);
Expr expand_atanh(Expr x);

}  // namespace spotweld::math
