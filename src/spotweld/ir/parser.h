#pragma once
#include <string_view>

#include "spotweld/ir/graph.h"

namespace spotweld {

/// Reads what `to_text` of ir/printer.h writes, or wrote in any earlier release. The format and its
/// limits are in docs/graph-text.md. Throws a Value error that starts with the line and column.
Graph parse_graph(std::string_view text);

/// Whether text begins as this format does, and so is meant to be a graph.
bool is_graph_text(std::string_view text);

}  // namespace spotweld
