#include "spotweld/autodiff/functions.h"

#include <limits>
#include <numbers>

#include "spotweld/ir/builder.h"

namespace spotweld::autodiff {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::pi;
using std::numbers::sqrt2;

/// Steps up to where the asymptotic series holds, after reflecting a negative argument.
Value digamma(Value argument) {
  constexpr int kSteps = 10;
  const Value x = cast(argument, DType::F64);
  const Value is_negative = x < 0;
  const Value start = select(is_negative, 1 - x, x);
  const Value z = start + kSteps;
  const Value w = 1 / (z * z);
  Value series = w.constant_like(1.0 / 12);
  for (const double term : {-691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12})
    series = fma(series, w, term);
  Value total = log(z) - 0.5 / z - series * w;
  for (int k = kSteps; k-- > 0;) total = total - 1 / (k == 0 ? start : start + k);

  const Value fraction = select(is_negative, x - round(x), 0.5);
  const Value reflected = total - pi / call(Fn::Tan, pi * fraction);
  const Value at_poles =
      select(eq(fraction, 0), std::numeric_limits<double>::quiet_NaN(), reflected);
  return cast(select(is_negative, at_poles, total), argument.dtype());
}

Value sign(Value x) { return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()); }

/// As exp(-softplus(-x)), whose own derivatives cannot overflow.
Value sigmoid_of(Value x) { return exp(-call(Fn::Softplus, -x)); }

Value unary_gradient(Fn fn, Value g, Value x) {
  switch (fn) {
    case Fn::Abs: return g * sign(x);
    case Fn::Log: return g / x;
    case Fn::Log2: return g / (x * ln2);
    case Fn::Log10: return g / (x * ln10);
    case Fn::Log1p: return g / (x + 1);
    case Fn::Sin: return g * call(Fn::Cos, x);
    case Fn::Cos: return g * -call(Fn::Sin, x);
    case Fn::Asin: return g / sqrt(fma(-x, x, 1));
    case Fn::Acos: return -g / sqrt(fma(-x, x, 1));
    case Fn::Atan: return g / fma(x, x, 1);
    case Fn::Sinh: return g * call(Fn::Cosh, x);
    case Fn::Cosh: return g * call(Fn::Sinh, x);
    case Fn::Asinh: return g / sqrt(fma(x, x, 1));
    case Fn::Acosh: return g / sqrt(fma(x, x, -1));
    case Fn::Atanh: return g / fma(-x, x, 1);
    case Fn::Erf: return g * (exp(-x * x) * (2 * inv_sqrtpi));
    case Fn::Erfc: return g * (exp(-x * x) * (-2 * inv_sqrtpi));
    case Fn::NormalCdf: return g * (exp(x * x * -0.5) * (inv_sqrtpi / sqrt2));
    case Fn::Softplus: return g * sigmoid_of(x);
    case Fn::Lgamma: return g * digamma(x);
    default: fail(ErrorKind::Unsupported, "{} has no derivative", info(fn).name);
  }
}

/// Of `own`, where `other` is the other operand.
Value extreme_gradient(Value g, Value own, Value other, Value loses) {
  return select(loses, 0, select(eq(own, other), g * 0.5, g));
}

Value binary_gradient(Fn fn, bool first, Value g, const Reads& reads) {
  const Value a = reads.operand(0);
  const Value b = reads.operand(1);
  const Value own = first ? a : b;
  const Value other = first ? b : a;
  const auto where = [&](Value takes_second) {
    return first ? select(takes_second, 0, g) : select(takes_second, g, 0);
  };
  switch (fn) {
    case Fn::Mul:
    case Fn::Fma: return g * other;
    case Fn::Div: return first ? g / b : -g * (a / b / b);
    case Fn::Rem: return first ? g : -g * trunc(a / b);
    case Fn::Min: return extreme_gradient(g, own, other, own > other);
    case Fn::Max: return extreme_gradient(g, own, other, own < other);
    case Fn::FastMin: return where(b < a);
    case Fn::FastMax: return where(b > a);
    case Fn::CopySign: return first ? g * (sign(a) * copysign(1, detach(b))) : zero_gradient(g, b);
    case Fn::Scale: return call(Fn::Scale, g, b);
    case Fn::Pow:
      if (first) return select(eq(b, 0), 0, g * (b * pow(a, b - 1)));
      return g * select(eq(a, 0) & (b >= 0), 0, reads.result() * log(a));
    case Fn::Atan2: {
      const Value square = fma(a, a, b * b);
      return g * (first ? b : -a) * select(eq(square, 0), 0, 1 / square);
    }
    case Fn::Hypot: return g * (own / reads.result());
    default: fail(ErrorKind::Unsupported, "{} has no derivative", info(fn).name);
  }
}

/// The product of all elements along `dims` but each one itself. A tree of halves needs no
/// division, so zeros are no special case, at any order.
Value product_of_others(Value x, DimSet dims) {
  for (size_t d = 0; d < x.rank(); ++d) {
    if (!contains(dims, d) || x.size(d) == 1) continue;
    const int64_t half = ceil_div(x.size(d), 2);
    const Value low = slice(x, d, 0, half);
    const Value high = pad(x, d, -half, 2 * half - x.size(d), 1);
    const Value others = product_of_others(low * high, dims);
    return concat({others * high, slice(others * low, d, 0, x.size(d) - half)}, d);
  }
  return broadcast(x.constant_like(1), x.sizes());
}

}  // namespace

Value map_gradient(Fn fn, size_t position, Value grad, const Reads& reads) {
  switch (fn) {
    case Fn::Cast:
    case Fn::Add: return grad;
    case Fn::Neg: return -grad;
    case Fn::Sub: return position == 0 ? grad : -grad;
    case Fn::Select:
      return position == 1 ? select(reads.operand(0), grad, 0) : select(reads.operand(0), 0, grad);
    case Fn::Floor:
    case Fn::Ceil:
    case Fn::Trunc:
    case Fn::Round: return zero_gradient(grad, grad);
    case Fn::Sqrt: return grad / (reads.result() * 2);
    case Fn::Exp: return grad * reads.result();
    case Fn::Exp2: return grad * reads.result() * ln2;
    case Fn::Expm1: return grad * (reads.result() + 1);
    case Fn::Tan:
    case Fn::Tanh: {
      const Value y = reads.result();
      return grad * fma(fn == Fn::Tan ? y : -y, y, 1);
    }
    default: break;
  }
  if (info(fn).arity == 1) return unary_gradient(fn, grad, reads.operand(0));
  return position == 2 ? grad : binary_gradient(fn, position == 0, grad, reads);
}

Value reduce_gradient(const prim::Reduce& reduce, const Dims& sizes, Value grad,
                      const Reads& reads) {
  if (reduce.combine == Fn::Add) return broadcast(grad, sizes);
  const Value x = reads.operand(0);
  if (reduce.combine == Fn::Mul) return grad * product_of_others(x, reduce.dims);
  const Value wins = eq(x, reads.result()) | is_nan(x);
  return select(wins, grad / sum(cast(wins, x.dtype()), reduce.dims), 0);
}

}  // namespace spotweld::autodiff
