#pragma once
#include "spotweld/kernel/kernel.h"
#include "spotweld/math/extended.h"

namespace spotweld::math {

Expr expand_log(Expr x);
Expr expand_log2(Expr x);
Expr expand_log10(Expr x);
Expr expand_log1p(Expr x);
Expr expand_softplus(Expr x);

/// log2(x) as an f64, from an f32 or f64 x: with about ten bits more than an f32 holds.
Expr widening_log2(Expr x);

/// log(x) of an f64, to about 64 bits. The low part is always finite.
Extended extended_log(Expr x);

}  // namespace spotweld::math
