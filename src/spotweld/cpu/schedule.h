#pragma once
#include <string_view>
#include <vector>

#include "spotweld/cpu/machine.h"
#include "spotweld/kernel/kernel.h"
#include "spotweld/kernel/target.h"

namespace spotweld::cpu {

/// How a kernel's loops run on a processor.
struct Schedule {
  struct Decline {
    std::string_view schedule;
    const char* reason;
  };

  std::string_view name;
  SmallVector<Decline, 8> declined;  ///< The schedules that were asked before this one.
  std::vector<AxisId> order;         ///< Every axis, outermost first; the row axes lead.
  int row_count = 0;
  int parallel_count = 0;  ///< Tasks share out the points of this many leading axes.
  AxisSet vector_axes = 0;
  int lanes = 1;
  int unroll = 1;  ///< Vectors in each step of a vector loop.
  /// Whether float32 sums are long enough to drift, and so move to float64 block by block.
  bool blocked_sums = false;
  /// Whether rows that stream start inside a cache line, and so take a short first step.
  bool aligns_rows = false;
  /// Whether two vectors hold the even and the odd elements of a stretch, which unpacks and packs
  /// bfloats with no shuffle. Tails keep the usual order.
  bool pairs_bfloats = false;
  /// Whether a step prefetches only its first line, and leaves the others to the processor.
  bool prefetches_sparsely = false;
  int64_t narrow_row = 0;  ///< Its length, if each lane has a row. See unrolling.h.
  int64_t local_bytes = 0;

  int width() const { return lanes * unroll; }
};

/// Picks the first of the schedules that accepts the kernel, and reshapes the kernel for it.
Schedule schedule_kernel(Kernel& kernel, const Machine& machine, const Limits& limits);

}  // namespace spotweld::cpu
