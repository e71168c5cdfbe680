#pragma once
#include <string>

#include "spotweld/ir/graph.h"

namespace spotweld {

/// "f32[8, 128]"
std::string type_of(const Node& node);

/// "f32[8, 128] add(%3, %6)"
std::string to_string(const Node& node);

/// A line for each node, then for each result.
std::string to_string(const Graph& graph);

}  // namespace spotweld
