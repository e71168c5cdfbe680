#pragma once
#include <map>
#include <set>
#include <span>
#include <vector>

#include "spotweld/ir/graph.h"

namespace spotweld::autodiff {

/// The backward pass of some nodes, as further nodes of their own graph.
///
/// No cotangent is named yet. Instead each node that a gradient passes has a cotangent slot: a zero
/// that is added to its gradient, and that a cotangent can replace. So one sweep serves any choice
/// of outputs that are used, and also the saved values, which have cotangents at higher orders.
struct Sweep {
  std::map<NodeId, NodeId> cotangent_slots;  ///< By forward node.
  std::map<NodeId, NodeId> gradients;        ///< By the source that they reached.
  std::vector<NodeId> reads;                 ///< The markers through which forward values are read.
};

/// Goes from `outputs` through the `active` nodes, until it meets one of `sources`. Gradients of
/// 16-bit floats are float32.
Sweep sweep_back(Graph& graph, std::span<const NodeId> outputs, const std::vector<bool>& active,
                 const std::set<NodeId>& sources);

/// The gradients of the `sources` that `cotangent` reaches from `output`, as further nodes of the
/// same graph, with no cotangent slots. One source may depend on another.
std::map<NodeId, NodeId> gradients_of(Value output, Value cotangent,
                                      const std::set<NodeId>& sources);

}  // namespace spotweld::autodiff
