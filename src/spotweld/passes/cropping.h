#pragma once
#include <optional>

#include "spotweld/ir/graph.h"

namespace spotweld {

/// Computes only the part of a contraction that is read, where a slice is its only user. So the
/// gradient of a padded input skips the padding. Nothing if a simplified graph has no such slice.
std::optional<Graph> crop_contractions(const Graph& graph);

}  // namespace spotweld
