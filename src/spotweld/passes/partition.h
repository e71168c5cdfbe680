#pragma once
#include <vector>

#include "spotweld/kernel/target.h"
#include "spotweld/passes/group.h"
#include "spotweld/passes/traits.h"
#include "spotweld/support/options.h"

namespace spotweld {

/// Memory that kernels read or write.
struct Buffer {
  enum class Kind : uint8_t {
    Argument,   ///< Argument `index`, as it was before the call.
    Rewritten,  ///< The same memory, after a write.
    Output,     ///< Output `index`.
    Temporary,  ///< `bytes` that only kernels see.
  };

  Kind kind;
  int index = 0;
  int64_t bytes = 0;
  bool has_untouched_parts = false;  ///< Arbitrary elements, which no kernel stores.
};

/// Adds a temporary with no gaps, whose dimensions are ordered as in `like`.
Placement add_temporary(Table<Buffer>& buffers, DType dtype, const Dims& sizes, Dims like);

/// A node that must be stored.
struct Root {
  NodeId node;
  Placement placement;
};

/// Splits a simplified graph into groups, one for each kernel, in an order in which they can run.
///
/// It walks from the results to the inputs, carrying the exact positions at which each node is
/// needed. A node is computed inside its users unless that repeats more work than a trip through
/// memory costs. A reduction also needs a place in the user's loop nest where it runs only once.
/// A node that must be stored joins a group that visits it anyway, or that reads what it reads.
///
/// Buffer n must be argument n. Temporaries are added to `buffers`.
std::vector<Group> partition(const Graph& graph, const std::vector<Root>& roots,
                             Table<Buffer>& buffers, const Limits& limits, const Options& options,
                             Nesting nesting = Nesting::Free);

}  // namespace spotweld
