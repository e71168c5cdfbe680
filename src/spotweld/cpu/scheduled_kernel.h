#pragma once
#include <memory>

#include "spotweld/cpu/machine.h"
#include "spotweld/kernel/target.h"

namespace spotweld::cpu {

/// Schedules a kernel for `machine`, which must outlive the result.
std::unique_ptr<ScheduledKernel> make_kernel(Kernel kernel, const Machine& machine,
                                             const Limits& limits);

}  // namespace spotweld::cpu
