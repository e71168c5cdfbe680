// Lets scatters and updates change their base where it lies.
#pragma once
#include <vector>

#include "spotweld/passes/scatter_sums.h"

namespace spotweld {

/// How the nodes of a graph must be ordered, so that no update overwrites what is still needed.
///
///   a = update(x, ...);  r = a[3] * 2;  b = update(a, ...);  r + b[3]
///
/// If `x` is an argument that `b` is written back to, all three share its memory. Then `r` must be
/// stored before `b` runs, and not be computed inside the last addition.
struct UpdateOrder {
  /// By sum: it is built in the memory of its base, which is another sum.
  Table<char> extends_base;
  /// By sum: the nodes whose kernels run before it does. For a sum that changes an argument, those
  /// include the checks, so that a call that fails one has written nothing.
  Table<std::vector<NodeId>> waits_for;
  /// Its users must load it, since they run after what it is computed from has been overwritten.
  Table<char> must_store;
};

UpdateOrder order_updates(const Graph& graph, const Table<ScatterSum>& sums);

}  // namespace spotweld
