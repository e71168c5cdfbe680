// Builds and reads prim::Contract.
#pragma once
#include "spotweld/ir/graph.h"

namespace spotweld {

/// An operand of a contraction, and the element of it that each point of the loops reads.
struct Factor {
  Value value;
  prim::View map;
};

/// Dimension d of `x` runs along loop `loops[d]`, of `loop_count`, unless it has size 1.
Factor along_loops(Value x, const Dims& loops, size_t loop_count);

/// The first `kept` of the `loops` are the result's dimensions. The others are summed.
Value contract(const Factor& a, const Factor& b, const Dims& loops, size_t kept);

/// The sizes of a contraction's loops: its dimensions, then those that it sums.
Dims loops_of(const Node& node);

/// The loops along which a map moves.
DimSet moving_loops(const prim::View& map, const Dims& loops);

/// An operand with a dimension for each of the loops `which`, in that order.
Value seen_along(const Factor& factor, const Dims& loops, const Dims& which);

/// The same value as a Contract, from Map and Reduce.
Value as_reduction(Graph& graph, const Node& node);

/// The reverse: a Contract, if `node` sums the product of two views.
std::optional<Value> as_contraction(Graph& graph, const Node& node);

}  // namespace spotweld
