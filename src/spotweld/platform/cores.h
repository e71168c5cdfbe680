#pragma once
#include <cstdint>
#include <optional>
#include <string>

namespace spotweld {

/// How many threads started from this one can run at once: the cores of its affinity mask, or the
/// quota of its container if that is less. At least 1.
int usable_cores();

/// The least quota of processor time among the process's Linux control group and those above it,
/// in cores, rounded up. It reads versions 1 and 2, in the file system that begins at `root`.
std::optional<int> cores_in_quota(const std::string& root = "");

/// Of one core's data cache at level 1 or 2, if the system says.
std::optional<int64_t> cache_bytes(int level);

}  // namespace spotweld
