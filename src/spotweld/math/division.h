// Quotients and remainders, by way of float64 division, which every vector unit has.
#pragma once
#include "spotweld/math/rare_paths.h"

namespace spotweld::math {

Expr integer_quotient(Expr a, Expr b);
Expr integer_remainder(Expr a, Expr b);
Expr float_remainder(Expr a, Expr b);

/// Takes about 50 bits off a quotient that float64 cannot hold exactly.
RarePath remainder_step(Expr a, Expr b);

}  // namespace spotweld::math
