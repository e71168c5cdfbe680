// Shares work among threads. No result depends on how it was shared.
#pragma once
#include <algorithm>
#include <array>
#include <cstdint>

#include "spotweld/platform/tasks.h"

namespace spotweld::sparse {

/// The entries that are worth waking another thread for.
constexpr int64_t kEntriesPerTask = 16'000;

/// For work that is itself a task.
inline Threads& one_thread() {
  struct OneThread final : Threads {
    int count() override { return 1; }
    void run(int tasks, Work work, void* context) override {
      for (int task = 0; task < tasks; ++task) work(context, task);
    }
  };
  static OneThread threads;
  return threads;
}

inline int tasks_for(int64_t entries, Threads& threads) {
  const int64_t worthwhile = entries / kEntriesPerTask;
  return worthwhile < 2 ? 1 : static_cast<int>(std::min<int64_t>(worthwhile, threads.count()));
}

/// Calls `body(begin, end)` on even shares of `count` entries.
template <typename Body>
void run_shares(int64_t count, Threads& threads, const Body& body) {
  const int tasks = tasks_for(count, threads);
  run_tasks(tasks, threads, [&](int task) {
    body(share_begin(count, task, tasks), share_begin(count, task + 1, tasks));
  });
}

/// How many entries each of two operands has to work on.
using Loads = std::array<int64_t, 2>;

/// Calls `body(side)` for both operands, side by side if that pays. For work that has an order.
template <typename Body>
void run_sides(Loads loads, Threads& threads, const Body& body) {
  const bool pays = std::min(loads[0], loads[1]) >= kEntriesPerTask / 2;
  run_tasks(2, pays ? threads : one_thread(), [&](int side) { body(static_cast<size_t>(side)); });
}

/// Whether two threads had better take one operand each, which keeps it in one core's cache.
inline bool takes_a_side_each(Loads loads, Threads& threads) {
  const auto [least, most] = std::minmax(loads[0], loads[1]);
  if (least < kEntriesPerTask || threads.count() == 1) return false;
  return most < 2 * kEntriesPerTask || (2 * most <= 3 * least && threads.count() == 2);
}

/// Calls `body(side, threads)` for both operands: side by side, or with all threads in turn.
template <typename Body>
void share_sides(Loads loads, Threads& threads, const Body& body) {
  if (takes_a_side_each(loads, threads))
    return run_sides(loads, threads, [&](size_t side) { body(side, one_thread()); });
  body(0, threads);
  body(1, threads);
}

}  // namespace spotweld::sparse
