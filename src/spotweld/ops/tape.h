#pragma once
#include <vector>

#include "spotweld/ir/graph.h"

namespace spotweld::ops {

/// Differentiates what is added to a graph while it lives, within that graph. The nodes that it
/// records belong to no op. It turns on markers, which a graph that needs none ignores.
class Tape {
 public:
  /// The gradients' nodes come from `origin`.
  Tape(Graph& graph, int origin);
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();

  /// Compute with the returned value.
  Value watch(Value x);

  /// One for each watched value.
  std::vector<Value> gradients(Value y, Value cotangent) const;

 private:
  Graph& graph_;
  int origin_;
  bool kept_markers_;
  std::vector<Value> sources_;
};

}  // namespace spotweld::ops
