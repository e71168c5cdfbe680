#pragma once
#include "spotweld/kernel/kernel.h"

namespace spotweld {

/// Replaces every function that has no vector instruction: the transcendental ones, the remainders
/// and integer division. Rare operands go to the library, one lane at a time.
/// Only if `may_pick` has the result any ExprKind::Pick.
Kernel expand_functions(const Kernel& source, bool may_pick);

}  // namespace spotweld
