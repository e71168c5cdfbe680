#pragma once
#include <string_view>

#include "spotweld/torchscript/text/graph.h"

namespace spotweld::torchscript {

/// Reads the text that TorchScript prints for a graph:
///
///   graph(%x : Tensor):
///     %y : Tensor = aten::relu(%x) # model.py:7:11
///     return (%y)
///
/// Layout and comments have no meaning, though a comment after a node gives its location. Throws a
/// Value error with the line and column. text/lexer.h has the limits.
Graph parse_graph(std::string_view text);

}  // namespace spotweld::torchscript
