#include "spotweld/math/rare_paths.h"

#include "spotweld/ir/arithmetic.h"
#include "spotweld/math/division.h"
#include "spotweld/math/gamma.h"
#include "spotweld/math/power.h"
#include "spotweld/math/trigonometric.h"
#include "spotweld/support/error.h"

namespace spotweld::math {

RarePath rare_path(Fn fn, std::span<const Expr> state) {
  const Expr x = state[1];
  switch (fn) {
    case Fn::Sin:
    case Fn::Cos:
    case Fn::Tan: return RarePath{{of_huge_angle(fn, x)}};
    case Fn::Lgamma: return RarePath{{cast(expand_lgamma_f64(cast(x, DType::F64)), x.dtype())}};
    case Fn::Rem: return remainder_step(x, state[2]);
    case Fn::Pow: return integer_power_step(state[0], x, state[2]);
    default: fail(ErrorKind::Internal, "{} has no rare path", info(fn).name);
  }
}

}  // namespace spotweld::math
