#include "spotweld/math/expand.h"

#include "spotweld/math/exponential.h"
#include "spotweld/math/floats.h"
#include "spotweld/math/gamma.h"
#include "spotweld/math/gaussian.h"
#include "spotweld/math/hyperbolic.h"
#include "spotweld/math/logarithm.h"
#include "spotweld/math/power.h"
#include "spotweld/math/trigonometric.h"
#include "spotweld/support/error.h"

namespace spotweld {

Expr expand_transcendental(Fn fn, std::span<const Expr> operands) {
  using namespace math;
  const Expr x = operands[0];
  ensure(x.dtype() == DType::F32 || x.dtype() == DType::F64, "maths is done in f32 or f64");

  switch (fn) {
    case Fn::Exp: return expand_exp(x);
    case Fn::Exp2: return expand_exp2(x);
    case Fn::Expm1: return expand_expm1(x);
    case Fn::Log: return expand_log(x);
    case Fn::Log2: return expand_log2(x);
    case Fn::Log10: return expand_log10(x);
    case Fn::Log1p: return expand_log1p(x);
    case Fn::Sin: return expand_sin(x);
    case Fn::Cos: return expand_cos(x);
    case Fn::Tan: return expand_tan(x);
    case Fn::Asin: return expand_asin(x);
    case Fn::Acos: return expand_acos(x);
    case Fn::Atan: return expand_atan(x);
    case Fn::Atan2: return expand_atan2(x, operands[1]);
    case Fn::Sinh: return expand_sinh(x);
    case Fn::Cosh: return expand_cosh(x);
    case Fn::Tanh: return expand_tanh(x);
    case Fn::Asinh: return expand_asinh(x);
    case Fn::Acosh: return expand_acosh(x);
    case Fn::Atanh: return expand_atanh(x);
    case Fn::Erf: return expand_erf(x);
    case Fn::Erfc: return expand_erfc(x);
    case Fn::NormalCdf: return expand_normal_cdf(x);
    case Fn::Softplus: return expand_softplus(x);
    case Fn::Lgamma: return is_f32(x) ? expand_lgamma_f32(x) : expand_lgamma_f64(x);
    case Fn::Pow: return expand_pow(x, operands[1]);
    case Fn::Hypot: return expand_hypot(x, operands[1]);
    default: fail(ErrorKind::Internal, "{} is not a transcendental function", info(fn).name);
  }
}

}  // namespace spotweld
