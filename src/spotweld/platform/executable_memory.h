#pragma once
#include <optional>
#include <string>

namespace spotweld {

/// Why the system does not let this process run code that it has written, if it does not. A process
/// can lose that right at any time, so each call asks again until one is refused.
std::optional<std::string> objection_to_executable_memory();

/// Throws that objection, as Unsupported.
void require_executable_memory();

}  // namespace spotweld
