#pragma once
#include <vector>

#include "spotweld/compiler/region.h"

namespace spotweld {

/// Leaves `forward` with a graph that also gives the values to save. The
/// backward passes are planned when they first run, and may overwrite saved arguments that were
/// donated.
std::vector<PlannedRecord> plan_backward(Decomposed& forward, std::span<const Donation> donations,
                                         Target& target, const Options& options);

/// The kernels of a plan's backward pass, if each output gets a cotangent that is laid out like it.
std::vector<KernelReport> report_backward(const Specialization& plan,
                                          std::span<const Argument> arguments);

}  // namespace spotweld
