#pragma once
#include <memory>

#include "spotweld/cpu/machine.h"
#include "spotweld/kernel/target.h"

namespace spotweld {

/// The processor that this process runs on.
Target& cpu_target();

/// Another processor: one with fewer features than this one, if its kernels are to run here.
std::unique_ptr<Target> make_cpu_target(cpu::Machine machine);

}  // namespace spotweld
