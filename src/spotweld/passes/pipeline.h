#pragma once
#include <string>
#include <vector>

#include "spotweld/passes/dataflow.h"
#include "spotweld/passes/partition.h"

namespace spotweld {

struct PlannedKernel {
  Kernel kernel;
  std::vector<std::string> ops;  ///< The user's ops that it computes, in program order.
  Dataflow flow = {};
};

/// A check of the graph, numbered as the kernels report it: the lowest is the first in the program.
struct PlannedCheck {
  prim::Check check;
  DType dtype;
};

struct KernelSequence {
  Table<Buffer> buffers;
  std::vector<PlannedKernel> kernels;
  std::vector<PlannedCheck> checks;
};

/// The shared passes, in order: simplify, partition, lower, split reductions, order the writes.
/// No argument is written before the last kernel that has a check has run.
KernelSequence plan_kernels(const Graph& graph, const Limits& limits, const Options& options);

}  // namespace spotweld
