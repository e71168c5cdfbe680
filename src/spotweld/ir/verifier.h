#pragma once
#include "spotweld/ir/graph.h"

namespace spotweld {

// A graph checks each node and result as it is added, so that no pass can make an invalid one.

/// Throws unless the node's dtype and sizes follow from its operands, which must be in `graph`.
void verify(const Graph& graph, const Node& node);
void verify(const Graph& graph, const Result& result);

}  // namespace spotweld
