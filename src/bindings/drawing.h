#pragma once
#include <nanobind/nanobind.h>

namespace spotweld {

void bind_drawing(nanobind::module_& module);

}  // namespace spotweld
