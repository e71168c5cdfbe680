#pragma once
#include <vector>

#include "spotweld/passes/partition.h"

namespace spotweld {

/// Cuts reductions that would leave threads idle, or walk far down columns, into chunks.
///
///   y = sum over i of f(i)   ->   partial[c] = sum over i in chunk c of f(i)
///                                 y = sum over c of partial[c]
///
/// Gives the kernels to run in place of `kernel`. The chunks follow from sizes alone.
std::vector<Kernel> split_reductions(Kernel kernel, Table<Buffer>& buffers, const Limits& limits);

}  // namespace spotweld
