// The targets that this build has, and PyTorch's streams on them.
#pragma once
#include <nanobind/nanobind.h>

#include <memory>

#include "bindings/torch_host.h"
#include "spotweld/kernel/target.h"

namespace spotweld {

/// In a build without the CPU's target, that one throws Unsupported when it is asked for a kernel.
/// A GPU was asked for by the user, so for one this throws an error that says what is missing.
Target& target_for(DeviceId device);

/// PyTorch's current stream on a GPU, with PyTorch's allocator: a `cuda::StreamQueue`. The GPU is
/// PyTorch's current device while the queue lives. Making and destroying it need the GIL.
std::unique_ptr<Queue> current_queue(const TorchHost& host, DeviceId device);

void bind_devices(nb::module_& module);

}  // namespace spotweld
