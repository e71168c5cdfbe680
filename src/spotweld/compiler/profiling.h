// How kernels appear in profilers. No name reaches a kernel's code, or its key in the caches.
#pragma once
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "spotweld/runtime/profiler.h"

namespace spotweld {

class Code;

/// "spotweld::persistent[add,layer_norm]": short, and with nothing in it that needs escaping.
std::string kernel_name(std::string_view schedule, std::span<const std::string> ops);

/// Has the same effect as SPOTWELD_PERF_MAP=1 in the environment.
void start_perf_map();
bool wants_perf_map();

/// Names code for Linux's `perf`. Kernels that share code get the first one's name. The code is
/// never unloaded after this, since the map cannot say that an address has changed hands.
void add_to_perf_map(const std::shared_ptr<const Code>& code, const std::string& name);

}  // namespace spotweld
