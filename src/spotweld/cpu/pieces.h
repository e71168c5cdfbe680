// How the points of a kernel's parallel loops are shared among threads.
#pragma once
#include <atomic>
#include <cstdint>
#include <span>

#include "spotweld/cpu/schedule.h"

namespace spotweld::cpu {

/// Cuts the points into pieces of about equal work. No result depends on where the cuts fall.
class Pieces {
 public:
  Pieces(const Kernel& kernel, const Schedule& schedule);

  /// How many threads the work is worth.
  int most_tasks() const { return most_tasks_; }
  /// How many pieces each of so many tasks starts out with.
  int for_each_of(int tasks) const;
  /// Where a piece begins: on a whole vector, so that pieces share no cache line and add no tail.
  int64_t start(int piece, int pieces) const;

 private:
  int64_t points_ = 1;
  int64_t line_ = 1;  // The extent of the innermost parallel axis.
  int64_t grain_ = 1;
  int most_tasks_ = 1;
  int most_pieces_ = 1;
};

/// How many of one task's pieces have been taken.
struct alignas(kCacheLine) Progress {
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

}  // namespace spotweld::cpu
