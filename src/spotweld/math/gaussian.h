// Integrals of the Gaussian.
#pragma once
#include "spotweld/kernel/kernel.h"

namespace spotweld::math {

Expr expand_erf(Expr x);
Expr expand_erfc(Expr x);
Expr expand_normal_cdf(Expr x);

}  // namespace spotweld::math
