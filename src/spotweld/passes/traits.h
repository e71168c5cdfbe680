#pragma once
#include "spotweld/ir/graph.h"
#include "spotweld/kernel/target.h"
#include "spotweld/support/table.h"

namespace spotweld {

/// The reductions that a value waits for at its own size: a mean and its reciprocal do, but
/// `x - mean` does not, as the mean is broadcast first.
enum class Reduced : uint8_t {
  No,
  ByRow,     ///< One task can finish a row and go on to use the result.
  InChunks,  ///< Many tasks share each row, so the result exists only when the kernel ends.
};

/// What the partitioner wants to know about a node before it has met the node's operands.
struct Traits {
  /// The strides of the memory that most of it comes from; 0 where it does not vary.
  Dims strides;
  /// Of computing one element from memory, in additions, up to broadcasts. Capped.
  int cost = 0;
  Reduced reduced = Reduced::No;
  /// Its strides are those that suit a contraction before it, so they win over other operands'.
  bool follows_tiles = false;
};

/// Which reductions may be computed inside the kernels that use them.
enum class Nesting : uint8_t {
  Free,    ///< Short ones anywhere, and the others once a row.
  ByRow,   ///< All once a row.
  Stored,  ///< None.
};

Table<Traits> find_traits(const Graph& graph, const Limits& limits, Nesting nesting);

}  // namespace spotweld
