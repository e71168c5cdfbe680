#pragma once
#include <string>

#include "spotweld/kernel/kernel.h"

namespace spotweld {

/// A line for each live expression, then for each effect.
std::string to_string(const Kernel& kernel);

}  // namespace spotweld
