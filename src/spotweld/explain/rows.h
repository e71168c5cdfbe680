// A flow as one column: its steps from top to bottom, with wires that pass them in lanes.
#pragma once
#include <set>
#include <string>
#include <vector>

#include "spotweld/explain/folds.h"

namespace spotweld::explain {

/// Tensors that one row writes, and that the same rows read.
struct Wire {
  static constexpr int kNoLane = -1;

  std::vector<std::string> labels;
  std::vector<std::string> reasons = {};
  std::set<int> readers = {};
  int lane = kNoLane;  ///< If it goes past the next row. Lane 0 is nearest to the column.
};

struct Row {
  const Vertex* step;
  std::vector<Wire> wires = {};
  int copies = 1;  ///< Of the fold that it is in.
  bool opens_fold = false;
  bool closes_fold = false;
};

/// A fold's copies share their rows, and the connections between copies are left out.
Table<Row> arrange(const Table<Vertex>& steps);

}  // namespace spotweld::explain
