#pragma once
#include <vector>

#include "spotweld/kernel/kernel.h"
#include "spotweld/support/lru_cache.h"
#include "spotweld/support/table.h"

namespace spotweld {

/// A kernel's structure, apart from its sizes, strides and numbers.
struct SymbolicKernel {
  /// Has parameters in place of those. Parameter a is the extent of axis a; code generators must
  /// not read Axis::extent. Buffers and failures are numbered in order of appearance.
  Kernel kernel;
  std::vector<int64_t> parameters;  ///< The bytes of each, in its own dtype.
  std::vector<BufferId> buffers;
  std::vector<int> failures;
  Table<AxisId> axis_of;  ///< For each axis of the concrete kernel.
};

/// Strides of 1 stay in the code. Along `vector_axes`, so do short ones and `kept_stride`.
SymbolicKernel make_symbolic(const Kernel& concrete, AxisSet vector_axes, int64_t kept_stride = 0);

/// Appends everything in a symbolic kernel that code may depend on. So a fact taken from concrete
/// sizes can reach the code only by way of the key.
void append_structure(const Kernel& kernel, CacheKey& key);

}  // namespace spotweld
