#pragma once

namespace spotweld {

/// The threads that kernels run on. Hosts lend their own, since two pools fight over the cores.
class Threads {
 public:
  using Work = void (*)(void* context, int task);

  virtual ~Threads() = default;

  /// How many tasks can run at once, now.
  virtual int count() = 0;

  /// Calls `work` once for each task below `tasks`, and waits for all. `work` does not throw.
  /// Each task runs in the caller's floating-point mode: see float_mode.h.
  virtual void run(int tasks, Work work, void* context) = 0;
};

}  // namespace spotweld
