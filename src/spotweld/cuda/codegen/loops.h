#pragma once
#include <span>

#include "spotweld/cuda/codegen/arguments.h"
#include "spotweld/cuda/codegen/schedule.h"
#include "spotweld/cuda/codegen/tally.h"
#include "spotweld/cuda/codegen/writer.h"

namespace spotweld::cuda {

/// Writes what one thread does, and gives the shape in which to launch that.
Grid emit_loops(const Kernel& kernel, const Schedule& schedule, std::span<const Tally> tallies,
                Writer& out, Arguments& arguments);

/// Enough blocks for `count` things, or an error if no grid is so large.
int blocks_for(int64_t count, int per_block);

}  // namespace spotweld::cuda
