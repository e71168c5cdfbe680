// Shares the points of a kernel's parallel loops among threads.
#pragma once
#include <atomic>
#include <span>

#include "spotweld/runtime/symbols.h"

namespace spotweld {

constexpr int kMostPiecesPerTask = 16;

/// `buffers` are the launch's own, and `failures` the whole plan's.
void run_launch(const Launch& launch, KernelFunction function, std::span<void* const> buffers,
                std::span<Failure> failures, Threads& threads);

/// How many of one task's pieces have been taken. Each has a cache line of its own.
struct alignas(64) Progress {
  std::atomic<int> taken = 0;
};

/// Runs a task's own pieces, and then those that the others have not reached. Cores differ in speed
/// when they are shared, or of two kinds.
template <typename Run>
void take_pieces(std::span<Progress> tasks, int task, int each, Run run) {
  if (each == 1) return run(task);
  for (size_t turn = 0; turn < tasks.size(); ++turn) {
    const size_t owner = (static_cast<size_t>(task) + turn) % tasks.size();
    std::atomic<int>& taken = tasks[owner].taken;
    while (taken.load(std::memory_order_relaxed) < each) {
      const int piece = taken.fetch_add(1, std::memory_order_relaxed);
      if (piece < each) run(static_cast<int>(owner) * each + piece);
    }
  }
}

}  // namespace spotweld
