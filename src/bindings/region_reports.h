// What `explain` is told of one run of a region.
#pragma once
#include <nanobind/nanobind.h>

#include <span>
#include <string>

#include "spotweld/compiler/region.h"

namespace spotweld {

namespace nb = nanobind;

/// Reports the kernels of a plan that is about to run, and of its backward pass. Their outputs are
/// numbered as the region's results, and after those if it does not return them.
void report_launch(nb::handle explainer, const Program& program, const Specialization& plan,
                   std::span<const Argument> arguments);

void report_fallback(nb::handle explainer, std::span<const Call> calls, const std::string& reason);

}  // namespace spotweld
