#pragma once
#include <functional>
#include <set>
#include <vector>

#include "spotweld/autodiff/readings.h"

namespace spotweld::autodiff {

/// What it takes to hand a forward value to the backward pass.
enum class Saving : uint8_t {
  Kept,       ///< It is in memory, and eager would hold on to it too.
  Prolonged,  ///< It is in memory, which would otherwise be freed.
  Stored,     ///< The forward pass must write it to new memory.
  Impossible,
};

/// The values to save, such that `needed` can be recomputed from them at the least cost in memory
/// traffic and arithmetic: a minimum cut. Nothing is recomputed beyond `sources` and Inputs.
std::vector<Reading> choose_saved(const Graph& graph, const Readings& readings,
                                  const std::set<NodeId>& needed, const std::set<NodeId>& sources,
                                  const std::function<Saving(Reading)>& saving_of);

}  // namespace spotweld::autodiff
