#include "spotweld/math/expand_kernel.h"

#include "spotweld/ir/arithmetic.h"
#include "spotweld/kernel/analysis.h"
#include "spotweld/kernel/rewrite.h"
#include "spotweld/math/expand.h"
#include "spotweld/math/exponential.h"
#include "spotweld/math/gaussian.h"

namespace spotweld {
namespace {

/// A float64 quotient cannot round up to a whole number while the dividend is below 2^52.
Expr integer_quotient(Expr a, Expr b) {
  const Expr dividend = cast(a, DType::F64);
  const Expr quotient = dividend / cast(b, DType::F64);
  // Dividing by -1 is negation, which may wrap.
  const Expr fast =
      select(eq(b, 0), 0, select(eq(cast(b, DType::F64), -1.0), -a, cast(quotient, a.dtype())));
  if (a.dtype() != DType::I64) return fast;
  return a.kernel().library(Fn::Div, (abs(dividend) >= 0x1p52) & ne(b, 0) & ne(b, -1), fast,
                            std::array{a, b});
}

/// While the quotient is small it is exact in float64, and so is what it leaves over.
Expr float_remainder(Expr a, Expr b) {
  const Expr dividend = abs(cast(a, DType::F64));
  const Expr divisor = abs(cast(b, DType::F64));
  const Expr quotient = trunc(dividend / divisor);
  Expr rest = fma(-quotient, divisor, dividend);
  // Only float64 operands can round the quotient up to the next whole number.
  if (a.dtype() == DType::F64) rest = select(rest < 0, fma(1 - quotient, divisor, dividend), rest);
  const Expr is_small = (quotient < 0x1p28) & (divisor < Scalar::highest(DType::F64));
  return a.kernel().library(Fn::Rem, ~is_small, copysign(cast(rest, a.dtype()), a),
                            std::array{a, b});
}

}  // namespace

Kernel expand_functions(const Kernel& source, bool may_pick) {
  Table<int> users(source.size());
  for (const ExprId id : live_exprs(source))
    source[id].for_each_input([&](ExprId input) { ++users[input]; });
  Kernel kernel;
  Table<Expr> exponents(source.size());
  copy_kernel(source, kernel, [&](ExprId id, ExprNode node) {
    if (node.kind != ExprKind::Apply) return kernel.add(std::move(node));
    std::vector<Expr> operands;
    for (const ExprId operand : node.operands) operands.emplace_back(kernel, operand);
    if (node.fn == Fn::Exp) exponents[id] = operands[0];
    if (const ExprId power = exp_added_to_one(source, id); power != kNoExpr && users[power] == 1)
      return math::one_plus_exp(exponents[power]);
    if (may_pick && node.fn == Fn::NormalCdf && node.dtype == DType::F32)
      return math::piecewise_normal_cdf(operands[0]);
    if (is_transcendental(node.fn)) return expand_transcendental(node.fn, operands);
    const Expr a = operands.front();
    const Expr b = operands.back();
    if (node.fn == Fn::Div && is_integer(node.dtype)) return integer_quotient(a, b);
    if (node.fn != Fn::Rem) return kernel.add(std::move(node));
    return is_float(node.dtype) ? float_remainder(a, b)
                                : select(eq(b, 0), 0, a - integer_quotient(a, b) * b);
  });
  return kernel;
}

}  // namespace spotweld
