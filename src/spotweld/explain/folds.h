#pragma once
#include <vector>

#include "spotweld/explain/flow.h"

namespace spotweld::explain {

/// Steps that repeat back to back, as a model's layers do.
struct Fold {
  int first;
  int length;
  int copies;

  int end() const { return first + length * copies; }
};

/// In order, and apart. The copies have the same steps, shapes and connections among themselves.
std::vector<Fold> find_folds(const Table<Vertex>& steps);

}  // namespace spotweld::explain
