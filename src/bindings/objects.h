#pragma once
#include <nanobind/nanobind.h>

namespace spotweld {

/// For `spotweld build`. A build for CUDA alone has nothing of it.
void bind_objects(nanobind::module_& module);

}  // namespace spotweld
