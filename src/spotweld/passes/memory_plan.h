#pragma once
#include <span>

#include "spotweld/passes/pipeline.h"

namespace spotweld {

struct MemoryPlan {
  std::vector<Address> addresses;  ///< By buffer.
  int64_t workspace_bytes = 0;
};

/// Gives each buffer its address. Temporaries that are never alive together share memory. Outputs
/// exist for the whole run, where eager would allocate them late, so they hold temporaries until
/// they are written. An output is sure to be aligned only for its own elements, which matters if
/// `must_align`.
MemoryPlan plan_memory(const KernelSequence& plan, std::span<const OutputSpec> outputs,
                       bool must_align);

}  // namespace spotweld
