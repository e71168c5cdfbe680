#pragma once
#include "spotweld/ir/graph.h"

namespace spotweld {

/// Folds constants, drops what nothing needs, and removes steps that change no bit of any value.
///
///   cast<f32>(cast<f64>(x: f32))  ->  x          view(input)       ->  input with other strides
///   x * 1                         ->  x          reduce(nothing)   ->  its identity
///   f(broadcast(x), broadcast(y)) ->  broadcast(f(x, y))
///
/// Afterwards every empty tensor is a constant, so later passes never meet an empty loop.
Graph simplify(const Graph& graph);

}  // namespace spotweld
