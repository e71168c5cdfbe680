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

/// The same for the body of a prim::Loop, whose steps all see its last operands. Adds what is cut
/// out to the graph, and gives the new loop. An operand that it no longer reads becomes one number.
Node hoist_from_loop(Graph& graph, Node loop, const Limits& limits);

}  // namespace spotweld
