#pragma once
#include <optional>
#include <string>
#include <vector>

#include "spotweld/passes/dataflow.h"
#include "spotweld/passes/partition.h"

namespace spotweld {

/// An opaque call, with the buffers that it reads and writes.
struct PlannedCall {
  struct Reference {
    BufferId buffer;
    DType dtype;
    int64_t offset;  ///< In elements.
  };

  int callee;
  std::vector<Reference> inputs = {};
  std::vector<Reference> outputs = {};
};

struct PlannedKernel {
  Kernel kernel;                 ///< Empty for a call.
  std::vector<std::string> ops;  ///< The user's ops that it computes, in program order.
  Dataflow flow = {};
  std::optional<PlannedCall> call = {};
  int origin = -1;   ///< That of its contraction, or else of its first op.
  double flops = 0;  ///< Of its contractions.
};

struct KernelSequence {
  Table<Buffer> buffers;
  std::vector<PlannedKernel> kernels;
  std::vector<PlannedCheck> checks;  ///< Numbered as the kernels report them, in program order.
};

/// The shared passes, in order: simplify, partition, lower, split reductions, order the writes.
/// No argument is written before the last check and the last opaque call have been made.
KernelSequence plan_kernels(const Graph& graph, const Limits& limits, const Options& options);

}  // namespace spotweld
