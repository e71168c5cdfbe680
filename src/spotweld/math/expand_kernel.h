#pragma once
#include "spotweld/kernel/kernel.h"

namespace spotweld {

/// Replaces every function that has no vector instruction: the transcendental ones, the remainders
/// and integer division. Rare operands go to the library, one lane at a time.
Kernel expand_functions(const Kernel& source);

}  // namespace spotweld
