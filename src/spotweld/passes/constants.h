#pragma once
#include <span>
#include <vector>

#include "spotweld/ir/graph.h"
#include "spotweld/kernel/target.h"

namespace spotweld {

struct FrozenGraph {
  Graph graph;  ///< Its arguments from `first_argument` on are the values of `constants`.
  /// Each has one output, and reads only constant arguments.
  std::vector<Graph> constants;
};

/// Cuts out what depends only on arguments that never change, so that it can be computed once. That
/// includes a copy of each weight in the order in which tiles read it.
FrozenGraph hoist_constants(const Graph& graph, std::span<const int> constant_arguments,
                            int first_argument, const Limits& limits, int quantized_bits = 0);

}  // namespace spotweld
