// Integrals of the Gaussian.
#pragma once
#include "spotweld/kernel/kernel.h"

namespace spotweld::math {

Expr expand_erf(Expr x);
Expr expand_erfc(Expr x);
Expr expand_normal_cdf(Expr x);

/// The f32 normal_cdf in fewer steps, where one instruction picks from a table of 32.
Expr piecewise_normal_cdf(Expr x);

}  // namespace spotweld::math
