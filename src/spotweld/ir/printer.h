#pragma once
#include <array>
#include <string>
#include <string_view>

#include "spotweld/ir/graph.h"

namespace spotweld {

/// Of the text form. It goes up whenever an older Spotweld could misread or refuse what is written.
constexpr int kTextVersion = 2;

/// In the order of ErrorKind.
constexpr std::array<std::string_view, 6> kErrorKindNames{
    "runtime", "index", "value", "not_implemented", "unsupported", "internal"};

/// "f32[8, 128]"
std::string type_of(const Node& node);

/// "f32[8, 128] add(%3, %6)"
std::string to_string(const Node& node);

/// A line for each node, then for each result.
std::string to_string(const Graph& graph);

/// The text form, which ir/parser.h reads back exactly. A marker has no spelling, since a rule is
/// code: it is left out, and its users name the value that it passes on.
std::string to_text(const Graph& graph);

}  // namespace spotweld
