#pragma once
#include <cstdint>
#include <exception>
#include <mutex>

#include "spotweld/platform/threads.h"

namespace spotweld {

/// Calls `body(task)` for each task, and rethrows the exception of the first that threw.
template <typename Body>
void run_tasks(int tasks, Threads& threads, const Body& body) {
  if (tasks == 1) return body(0);
  struct Job {
    const Body& body;
    int first_failed;
    std::exception_ptr error = {};
    std::mutex mutex = {};
  } job{body, tasks};
  const auto work = [](void* context, int task) {
    Job& shared = *static_cast<Job*>(context);
    try {
      shared.body(task);
    } catch (...) {
      const std::scoped_lock lock(shared.mutex);
      if (task > shared.first_failed) return;
      shared.first_failed = task;
      shared.error = std::current_exception();
    }
  };
  threads.run(tasks, work, &job);
  if (job.error) std::rethrow_exception(job.error);
}

/// Where a task's even share of `count` begins.
constexpr int64_t share_begin(int64_t count, int task, int tasks) { return count * task / tasks; }

}  // namespace spotweld
