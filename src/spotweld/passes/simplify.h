#pragma once
#include <functional>

#include "spotweld/ir/graph.h"
#include "spotweld/support/table.h"

namespace spotweld {

/// May add to the graph a replacement for a Contract, whose operands are already simplified.
using ContractionRule = std::function<std::optional<Value>(Graph&, const Node&)>;

/// Folds constants, drops what nothing needs, and removes steps that change no bit of any value.
///
///   cast<f32>(cast<f64>(x: f32))  ->  x          view(input)       ->  input with other strides
///   x * 1                         ->  x          reduce(nothing)   ->  its identity
///   stack(x, y)[1]                ->  y          f(broadcast(x))   ->  broadcast(f(x))
///
/// Afterwards every empty tensor is a constant, so later passes never meet an empty loop.
/// A result may get other sizes, if each element stays at its address.
Graph simplify(const Graph& graph, const ContractionRule& rule = {});

/// The same, but results keep their sizes, and unneeded nodes may remain.
Graph simplify_nodes(const Graph& graph, const ContractionRule& rule = {});

/// Passes each node that a result or a check needs through `rule`, which adds its replacement to
/// the new graph. The node's operands are already replaced.
Graph rewrite(const Graph& graph, const std::function<Value(Graph&, Node)>& rule);

/// The same, but it keeps every node, and tells the rule which one it is replacing.
Graph replace_nodes(const Graph& graph, const std::function<Value(Graph&, NodeId, Node)>& rule);

/// By node. A result counts as a user.
Table<int> count_users(const Graph& graph);

}  // namespace spotweld
