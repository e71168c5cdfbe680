#pragma once
#include <cstdint>
#include <vector>

#include "spotweld/ir/graph.h"
#include "spotweld/support/table.h"

namespace spotweld {

class Group;
class Kernel;
struct Buffer;

/// The memory that a kernel shares with others, as `explain` draws it. No decision reads this.
struct Dataflow {
  enum class Place : uint8_t { Argument, Output, Temporary };

  /// Why a value passes through memory between two kernels of one graph.
  enum class Cause : uint8_t {
    Unknown,    ///< Of a read: the write says why.
    Reuse,      ///< Storing it costs less than computing it for each reader.
    Result,     ///< It leaves the graph, so it is stored anyway.
    Reduction,  ///< It exists only when a reduction ends.
    Chunks,     ///< It holds the partial results of a reduction.
    Scatter,    ///< Values are added to it at positions from data.
    Pieces,     ///< It is a concatenation, written piece by piece.
    Size,       ///< The reader has as many operations as a kernel may.
    Overwrite,  ///< It replaces an argument that something else still needs.
  };

  struct Edge {
    Place place;
    int index;  ///< Among the arguments, the outputs or the buffers.
    DType dtype;
    Dims sizes;
    Cause cause = Cause::Unknown;
  };

  std::vector<Edge> reads;
  std::vector<Edge> writes;
  /// What its ops would read and write if each ran alone, beyond what it does.
  int64_t saved_bytes = 0;
};

/// Of one of the kernels that `group` was lowered to. The first one is credited with the savings.
Dataflow dataflow_of(const Graph& graph, const Group& group, const Kernel& kernel,
                     const Table<Buffer>& buffers, bool is_first);

/// Of the kernel that copies a value from a temporary over an argument.
Dataflow dataflow_of_copy(const Node& value, int temporary, int argument);

}  // namespace spotweld
