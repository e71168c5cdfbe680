#include "spotweld/math/polynomial.h"

#include "spotweld/support/error.h"

namespace spotweld::math {

std::span<const double> Table::row_for(Expr x) const {
  const std::span<const double> row = x.dtype() == DType::F32 ? f32 : f64;
  ensure(!row.empty(), "a table was fitted for the dtype that uses it");
  return row;
}

Expr horner(Expr x, const Table& p) {
  const std::span<const double> coefficients = p.row_for(x);
  Expr sum = x.constant_like(coefficients.back());
  for (size_t power = coefficients.size() - 1; power-- > 0;) sum = fma(sum, x, coefficients[power]);
  return sum;
}

Expr one_plus_series(Expr x, const Table& p) { return fma(horner(x, p), x, 1); }

// x * x would underflow for a tiny x, which log1p(exp(-50)) has.
Expr series(Expr x, const Table& p) { return fma(horner(x, p) * x, x, x); }

Expr odd_series(Expr x, Expr square, const Table& p) {
  return fma(horner(square, p) * square, x, x);
}

Expr subtract_multiple(Expr x, Expr n, const Table& constant) {
  for (const double part : constant.row_for(x)) x = fma(n, -part, x);
  return x;
}

}  // namespace spotweld::math
