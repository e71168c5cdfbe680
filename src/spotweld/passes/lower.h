#pragma once
#include "spotweld/passes/group.h"

namespace spotweld {

/// Turns a group into kernel IR, with as few axes as its accesses allow. A check's failure is
/// numbered by `failure_of`, which is indexed by node.
Kernel lower(const Graph& graph, const Group& group, const Table<int>& failure_of);

/// A kernel that copies a tensor from one place to another.
Kernel lower_copy(DType dtype, const Dims& sizes, const Placement& from, const Placement& to);

}  // namespace spotweld
