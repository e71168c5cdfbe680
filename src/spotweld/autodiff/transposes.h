// The gradients of the primitives that move elements. Each is the transpose of a linear map.
#pragma once
#include <vector>

#include "spotweld/ir/graph.h"

namespace spotweld::autodiff {

/// A tensor that is zero outside a box, where it is `value`.
struct Box {
  Value value;
  Dims starts;

  static Box whole(Value value) { return {value, Dims(value.rank())}; }
};

/// Scatters only if the view runs along a diagonal, or its windows overlap out of step.
Box transpose_view(const prim::View& map, const Dims& source, Value grad);

/// Compares positions, rather than scattering, where each row picks one element.
Value transpose_gather(const std::vector<Value>& where, const Dims& source, Value grad);

/// Joins boxes that lie side by side, as the gradients of a tensor's chunks do, and adds the rest.
Value add_up(std::vector<Box> boxes, const Dims& sizes);

}  // namespace spotweld::autodiff
