#pragma once
#include "spotweld/passes/traits.h"

namespace spotweld {

/// Lays out the results from `first` on as their kernels would lay out a temporary. They are what a
/// forward pass saves, so only our own backward pass reads them.
Graph choose_saved_layouts(const Graph& graph, size_t first, const Limits& limits);

}  // namespace spotweld
