#include "spotweld/math/expand_kernel.h"

#include "spotweld/kernel/analysis.h"
#include "spotweld/kernel/rewrite.h"
#include "spotweld/math/division.h"
#include "spotweld/math/expand.h"
#include "spotweld/math/exponential.h"
#include "spotweld/math/gaussian.h"
#include "spotweld/math/power.h"

namespace spotweld {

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
    const Expr a = operands.front();
    const Expr b = operands.back();
    if (node.fn == Fn::Pow && is_integer(node.dtype)) return math::expand_integer_power(a, b);
    if (is_transcendental(node.fn)) return expand_transcendental(node.fn, operands);
    if (node.fn == Fn::Div && is_integer(node.dtype)) return math::integer_quotient(a, b);
    if (node.fn != Fn::Rem) return kernel.add(std::move(node));
    return is_float(node.dtype) ? math::float_remainder(a, b) : math::integer_remainder(a, b);
  });
  return kernel;
}

}  // namespace spotweld
