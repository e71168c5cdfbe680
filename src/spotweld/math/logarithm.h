#pragma once
#include "spotweld/kernel/kernel.h"

namespace spotweld::math {

Expr expand_log(Expr x);
Expr expand_log2(Expr x);
Expr expand_log10(Expr x);
Expr expand_log1p(Expr x);
Expr expand_softplus(Expr x);

/// log2(x) as an f64, from an f32 x: with about ten bits more than an f32 holds.
Expr widening_log2(Expr x);

}  // namespace spotweld::math
