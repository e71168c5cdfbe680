#include "spotweld/math/polynomial.h"

#include "spotweld/support/error.h"

namespace spotweld::math {

std::span<const double> Table::row_for(Expr x) const {
  const std::span<const double> row = x.dtype() == DType::F32 ? f32 : f64;
  ensure(!row.empty(), "a table was fitted for the dtype that uses it");
  return row;
}

Expr horner(Expr x, const Table& p, double factor) {
  const std::span<const double> coefficients = p.row_for(x);
  Expr sum = x.constant_like(coefficients.back() * factor);
  for (size_t power = coefficients.size() - 1; power-- > 0;)
    sum = fma(sum, x, coefficients[power] * factor);
  return sum;
}

Expr split_horner(Expr x, const Table& p) {
  const std::span<const double> coefficients = p.row_for(x);
  const auto every_other = [&](size_t first) {
    size_t power = coefficients.size() - 1 - (coefficients.size() - 1 - first) % 2;
    Expr sum = x.constant_like(coefficients[power]);
    for (; power > first; power -= 2) sum = fma(sum, x * x, coefficients[power - 2]);
    return sum;
  };
  // The largest term comes last, and so is rounded only once.
  return fma(fma(every_other(2), x, every_other(1)), x, coefficients[0]);
}

Expr piecewise(Expr x, Expr piece, std::span<const double> p) {
  constexpr size_t kPieces = 32;
  const auto coefficient = [&](size_t power) {
    ExprNode pick{.kind = ExprKind::Pick, .dtype = DType::F32, .operands = {piece.id()}};
    for (const double each : p.subspan(power * kPieces, kPieces))
      pick.operands.push_back(x.constant_like(each).id());
    return x.kernel().add(std::move(pick));
  };
  size_t power = p.size() / kPieces - 1;
  Expr sum = coefficient(power);
  while (power-- > 0) sum = fma(sum, x, coefficient(power));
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
