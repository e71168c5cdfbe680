#pragma once
#include <optional>

#include "spotweld/ir/graph.h"
#include "spotweld/kernel/target.h"

namespace spotweld {

/// Turns scatters of whole rows into reductions over each row's entries. Those need no zeros to
/// start from, take an epilogue, and share their rows among any number of threads.
///
///   scatter(v, segment_ids(p))  ->  segment_reduce(v, p)
///   scatter(v, keys)            ->  order, p = counting_sort(keys);  segment_reduce(v[order], p)
///
/// Gives nothing if the graph has no such scatter.
std::optional<Graph> reduce_by_segments(const Graph& graph, Limits limits);

}  // namespace spotweld
