#pragma once
#include "spotweld/kernel/kernel.h"
#include "spotweld/math/extended.h"

namespace spotweld::math {

Expr expand_exp(Expr x);
Expr expand_exp2(Expr x);
Expr expand_expm1(Expr x);

/// exp(x), for an x that is at most a little beyond where that overflows.
Expr exp_short_of_overflow(Expr x);

/// The bits of 1 + exp(x), in fewer steps.
Expr one_plus_exp(Expr x);

/// exp(x) = 2^n * exp(r), with n whole and |r| at most log(2) / 2.
struct ExpArgument {
  Expr n;
  Expr r;
};

/// For an x that is clamped to about the range in which exp is finite and not zero.
ExpArgument reduce_exp_argument(Expr x);

/// value * 2^n, but 0 where `vanishes`. Some processors take a hundred times longer over arithmetic
/// that underflows, so the zero goes in before the scaling does.
Expr scale_unless(Expr vanishes, Expr value, Expr n);

/// 2^x as an f32, from an f64 x: to well within the rounding of the result.
Expr narrowing_exp2(Expr x);

/// exp(x) in f64, with little more error than its last rounding.
Expr exp_of_extended(Extended x);

}  // namespace spotweld::math
