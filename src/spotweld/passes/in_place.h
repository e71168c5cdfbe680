// Decides which writes to arguments can happen in place. The graph promises that they land after
// every read and every check; a write that would break that goes through a temporary.
#pragma once
#include <set>

#include "spotweld/passes/pipeline.h"

namespace spotweld {

/// The buffers of the writes that may touch another write's memory, so that their order matters.
std::set<BufferId> overlapping_writes(const Graph& graph);

/// Marks the stores that overwrite what their own kernel reads, and gives the buffers of those that
/// cannot be made safe that way.
std::set<BufferId> mark_overwrites(KernelSequence& plan);

/// Lets outputs overwrite donated arguments of the same dtype and layout, where that is safe as the
/// kernels stand. Gives the argument that each output takes, or Result::kFresh.
std::vector<int> reuse_donations(const Graph& graph, std::span<const Donation> donations,
                                 KernelSequence& plan);

}  // namespace spotweld
