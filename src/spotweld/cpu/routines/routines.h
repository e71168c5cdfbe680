// The CPU's routines, which are compiled with Spotweld and not generated.
#pragma once
#include <algorithm>
#include <memory>

#include "spotweld/ir/graph.h"
#include "spotweld/platform/tasks.h"
#include "spotweld/runtime/symbols.h"

namespace spotweld::cpu {

std::unique_ptr<Callee> make_scan(const Node& node);
std::unique_ptr<Callee> make_sort(const Node& node, const Node& keys);
std::unique_ptr<Callee> make_segment_ids(const Node& node, const Node& pointers);
std::unique_ptr<Callee> make_counting_sort(const Node& node, const Node& keys);

/// Calls `body(begin, end)` on shares of the lines. No line is cut, so no result depends on them.
template <typename Body>
void share_lines(int64_t lines, int64_t work, Threads& threads, const Body& body) {
  constexpr int64_t kWorkPerTask = 16384;
  const auto tasks = static_cast<int>(
      std::clamp<int64_t>(std::min(lines, work / kWorkPerTask), 1, threads.count()));
  run_tasks(tasks, threads, [&](int task) {
    body(share_begin(lines, task, tasks), share_begin(lines, task + 1, tasks));
  });
}

}  // namespace spotweld::cpu
