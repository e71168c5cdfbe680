#pragma once
#include "spotweld/cpu/schedule.h"

namespace spotweld::cpu {

/// Adds prefetches and marks streaming stores, in a kernel whose data is too large for the caches.
void add_memory_hints(Kernel& kernel, const Schedule& schedule);

}  // namespace spotweld::cpu
