#include "spotweld/platform/float_mode.h"

namespace spotweld {

// The C library's environment holds the whole control register: MXCSR on x86, and FPCR on AArch64.

WorkInCallersMode::WorkInCallersMode(Threads::Work work, void* context)
    : work_(work), context_(context) {
  std::fegetenv(&mode_);
}

void WorkInCallersMode::operator()(int task) const {
  std::fenv_t own{};
  std::fegetenv(&own);
  std::fesetenv(&mode_);
  work_(context_, task);
  std::fesetenv(&own);
}

}  // namespace spotweld
