#pragma once
#include <optional>
#include <string>
#include <vector>

#include "spotweld/pt2/names.h"
#include "spotweld/pt2/nodes.h"

namespace spotweld::pt2 {

/// One leaf of the user's inputs.
struct InputLeaf {
  Operand value;
  const Json* sizes = nullptr;  ///< Of a tensor.
};

/// Records the checks that PyTorch makes of the inputs' sizes: their ranges, the equations between
/// them, and the guards that tracing left.
void record_size_checks(const Json& program, const LeafNames& names,
                        const std::vector<InputLeaf>& leaves, Recording& recording, Lacks& lacks);

}  // namespace spotweld::pt2
