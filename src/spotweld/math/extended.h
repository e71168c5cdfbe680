// Numbers kept as a sum of two floats, which have about twice the bits of one.
#pragma once
#include "spotweld/ir/arithmetic.h"
#include "spotweld/kernel/kernel.h"

namespace spotweld::math {

struct Extended {
  Expr high;
  Expr low;
};

inline Extended exact_product(Expr a, Expr b) {
  const Expr product = a * b;
  return {product, fma(a, b, -product)};
}

/// For a `large` that is 0, or whose exponent is at least that of `small`.
inline Extended ordered_sum(Expr large, Expr small) {
  const Expr sum = large + small;
  return {sum, (large - sum) + small};
}

inline Extended exact_sum(Expr a, Expr b) {
  const Expr sum = a + b;
  const Expr from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

}  // namespace spotweld::math
