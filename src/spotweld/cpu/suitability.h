#pragma once
#include <optional>
#include <string>

#include "spotweld/cpu/machine.h"

namespace spotweld::cpu {

/// Why a host that can run ops itself should not use kernels for `machine` in this process, if it
/// should not: they could not be loaded, or would be far slower than its own.
std::optional<std::string> objection_to_kernels(const Machine& machine);

}  // namespace spotweld::cpu
