#pragma once
#include <nanobind/nanobind.h>

namespace spotweld {

void bind_frontend(nanobind::module_& module);

}  // namespace spotweld
