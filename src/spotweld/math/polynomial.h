#pragma once
#include <span>

#include "spotweld/ir/arithmetic.h"
#include "spotweld/kernel/kernel.h"

namespace spotweld::math {

/// A row of numbers for each dtype: a polynomial's coefficients, lowest power first, or the parts
/// of a constant that one float cannot hold, largest first.
struct Table {
  std::span<const double> f32;
  std::span<const double> f64;

  std::span<const double> row_for(Expr x) const;
};

/// P(x), times a power of two.
Expr horner(Expr x, const Table& p, double factor = 1);

/// P(x) as its even and its odd terms, which halves the wait for a long polynomial.
Expr split_horner(Expr x, const Table& p);

/// P(x), where P is the one of 32 that `piece` picks. Each power has 32 coefficients in `p`.
Expr piecewise(Expr x, Expr piece, std::span<const double> p);

/// 1 + x P(x)
Expr one_plus_series(Expr x, const Table& p);

/// x + x^2 P(x). The leading term is exact, which keeps the relative error small near zero.
Expr series(Expr x, const Table& p);

/// x + x^3 P(x^2), given x^2.
Expr odd_series(Expr x, Expr square, const Table& p);

/// x - n * constant, accurate even where the two nearly cancel.
Expr subtract_multiple(Expr x, Expr n, const Table& constant);

}  // namespace spotweld::math
