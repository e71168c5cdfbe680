#pragma once
#include "spotweld/cpu/schedule.h"
#include "spotweld/runtime/plan.h"

namespace spotweld::cpu {

/// Estimates a kernel's work, and from that how many threads and pieces it is worth.
Pieces pieces_of(const Kernel& kernel, const Schedule& schedule);

/// In additions.
double work_of(const Kernel& kernel);

/// How many threads so much work is worth, if it can be cut into so many points.
int tasks_for(double work, int64_t points);

}  // namespace spotweld::cpu
