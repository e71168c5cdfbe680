#pragma once
#include "spotweld/cpu/schedule.h"

namespace spotweld::cpu {

/// A prefetch this far ahead covers the latency of memory at one core's bandwidth.
constexpr int64_t kPrefetchBytes = 4096;

/// Adds prefetches and marks streaming stores, in a kernel whose data is too large for the caches.
void add_memory_hints(Kernel& kernel, Schedule& schedule);

}  // namespace spotweld::cpu
