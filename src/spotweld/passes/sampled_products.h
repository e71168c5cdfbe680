#pragma once
#include <optional>

#include "spotweld/ir/graph.h"

namespace spotweld {

/// Computes a contraction only where it is read, if a Gather reads few of its elements and nothing
/// else reads any. Nothing if a simplified graph has no such Gather.
///
///   gather(f(contract(u, v)), i, j)  ->  f(sum(u[i] * v[j]))
std::optional<Graph> sample_contractions(const Graph& graph);

}  // namespace spotweld
