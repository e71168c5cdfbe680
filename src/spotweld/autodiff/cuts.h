// Cuts a long backward pass into sections.
#pragma once
#include <vector>

#include "spotweld/ir/graph.h"

namespace spotweld::autodiff {

/// Each cut has the nodes, other than inputs, through which gradients pass from the later part of a
/// graph to the earlier. The cuts are in the graph's order, and no node is in two.
///
/// With a node of the host's autograd graph for each section, what a section saved is freed as soon
/// as it has run, and its weights' gradients can be sent to other processes while the next one
/// runs.
std::vector<std::vector<NodeId>> choose_cuts(const Graph& graph, const std::vector<bool>& active);

}  // namespace spotweld::autodiff
