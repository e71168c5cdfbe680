#pragma once
#include <optional>
#include <vector>

#include "spotweld/ir/graph.h"
#include "spotweld/support/table.h"

namespace spotweld {

/// A node that can be built up in one buffer: filled with `base`, or with zeros, and then added to
/// by each scatter. An Update counts as one too, and is its own only scatter.
struct ScatterSum {
  std::vector<NodeId> scatters;
  std::optional<NodeId> base = {};
  /// A dimension along which each point adds a whole row, if there are so many additions that it
  /// pays to lay the buffer out in such rows and to turn it afterwards.
  std::optional<size_t> channel = {};
  bool is_taken = false;  ///< It is part of a larger sum, and is never built itself.
};

/// What each node is as such a sum; no scatters if it is none. A Scatter is one by itself, and an
/// addition takes over the sums that nothing else reads.
///
///   (x + scatter(a, p)) + scatter(b, q)  ->  y = x;  y[p] += a;  y[q] += b
Table<ScatterSum> find_scatter_sums(const Graph& graph);

/// The part of its base that an Update replaces, if that is a slice: a View in which no two
/// elements are one.
std::optional<prim::View> replaced_slice(const Graph& graph, NodeId update);

/// Whether two scatters into one shape can run in the same loops: they have as many values, and
/// whatever keeps two rows of one apart keeps them apart from the other's too.
bool can_scatter_together(const Graph& graph, NodeId a, NodeId b);

}  // namespace spotweld
