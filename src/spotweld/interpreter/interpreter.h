#pragma once
#include "spotweld/ir/graph.h"

namespace spotweld {

/// Runs a graph one node and one element at a time: the definition of what graphs mean, and the
/// oracle for generated code. Functions and sums are computed in float64 and rounded once.
void interpret(const Graph& graph, const Memory& memory);

}  // namespace spotweld
