#pragma once
#include "spotweld/kernel/kernel.h"

namespace spotweld {

/// Checks the rules of the kernel IR: operand counts, dtypes, and that no effect reads an axis
/// outside its loops. Throws an Internal error that names the rule and shows the kernel.
void verify(const Kernel& kernel);

}  // namespace spotweld
