#pragma once
#include <nanobind/nanobind.h>

namespace spotweld {

void bind_graph_text(nanobind::module_& module);

}  // namespace spotweld
