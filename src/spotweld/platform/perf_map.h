#pragma once
#include <string_view>

namespace spotweld {

/// Appends to /tmp/perf-PID.map, where Linux's `perf` looks up generated code. Other compilers in
/// the process write there too. Writes nothing, and gives false, unless that is a plain file which
/// only this user can change.
bool append_to_perf_map(std::string_view lines);

}  // namespace spotweld
