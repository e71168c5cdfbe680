#pragma once
#include <optional>
#include <vector>

#include "spotweld/ir/graph.h"

namespace spotweld {

/// A tensor whose memory holds all that a graph reads and writes of one argument.
struct ArgumentShape {
  DType dtype;
  Layout layout;
  bool is_written = false;
};

/// For a graph that came as text, and has no caller to say. If an argument is accessed in one way,
/// from its first element and with no overlap, the tensor is that one. Otherwise it is flat, and is
/// of bytes if the dtypes differ. Nothing for an argument that is not used.
std::vector<std::optional<ArgumentShape>> argument_shapes(const Graph& graph);

}  // namespace spotweld
