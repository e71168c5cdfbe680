#pragma once
#include <functional>

#include "spotweld/passes/group.h"

namespace spotweld {

/// Finds or makes the use of a node at a position.
using RequestUse = std::function<UseId(NodeId, Position)>;

/// Computes a use inside its group: asks for each operand at the position that the node reads it.
/// This is all the indexing there is. Each primitive maps a position to its operands' positions,
/// and no axes are ever matched between tensors.
void request_operands(const Graph& graph, Group& group, UseId id, const RequestUse& request);

}  // namespace spotweld
