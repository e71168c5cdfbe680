#pragma once
#include <memory>

#include "spotweld/cuda/code.h"

namespace spotweld::cuda {

/// Schedules a kernel. With no `device`, it can be compiled and described but not run.
std::unique_ptr<ScheduledKernel> make_kernel(Kernel kernel, const Properties& properties,
                                             const Compiler& compiler, const Device* device);

}  // namespace spotweld::cuda
