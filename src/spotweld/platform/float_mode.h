#pragma once
#include <cfenv>

#include "spotweld/platform/threads.h"

namespace spotweld {

/// Work that any thread does in the floating-point mode of the thread that made this: whether
/// subnormals are flushed, and how results are rounded. Each thread has a mode of its own, so
/// otherwise a result would depend on who took the task.
class WorkInCallersMode {
 public:
  WorkInCallersMode(Threads::Work work, void* context);

  /// Leaves the thread in the mode that it had.
  void operator()(int task) const;

 private:
  Threads::Work work_;
  void* context_;
  std::fenv_t mode_{};
};

}  // namespace spotweld
