#pragma once
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "spotweld/platform/threads.h"

namespace spotweld {

/// Threads for a host that has none to lend. The caller counts as one of them.
class ThreadPool final : public Threads {
 public:
  explicit ThreadPool(int count);
  ~ThreadPool() override;

  int count() override { return static_cast<int>(workers_.size()) + 1; }
  void run(int tasks, Work work, void* context) override;

 private:
  void serve();
  /// Runs tasks until none is left to start. Holds the lock between them.
  void drain(std::unique_lock<std::mutex>& lock);

  std::mutex turn_;  // Callers take turns.
  std::mutex mutex_;
  std::condition_variable changed_;
  Work work_ = nullptr;
  void* context_ = nullptr;
  int unstarted_ = 0;
  int unfinished_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace spotweld
