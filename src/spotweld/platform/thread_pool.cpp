#include "spotweld/platform/thread_pool.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <tuple>
#include <vector>

#include "spotweld/platform/float_mode.h"
#include "spotweld/platform/fork.h"

namespace spotweld {

namespace {

/// Waking a thread takes longer than many of a model's kernels, so it first waits awake.
constexpr std::chrono::microseconds kSpin{300};

/// Lets threads wait for a condition on atomics.
class Signal {
 public:
  template <typename Holds>
  void wait(Holds holds) {
    const auto start = std::chrono::steady_clock::now();
    while (!holds()) {
      std::this_thread::yield();
      if (std::chrono::steady_clock::now() - start < kSpin) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      changed_.wait(lock, holds);
      --sleepers_;
      return;
    }
  }

  /// After making the condition true.
  void notify() {
    if (sleepers_ == 0) return;
    const std::scoped_lock lock(mutex_);
    changed_.notify_all();
  }

 private:
  std::atomic<int> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace

class ThreadPool::Workers {
 public:
  ~Workers() {
    stopping_ = true;
    posted_.notify();
    for (std::thread& thread : threads_) thread.join();
  }

  void add() {
    threads_.emplace_back([this] { serve(); });
  }

  int count() const { return static_cast<int>(threads_.size()); }

  /// The caller always takes the first task, whose data is then still in its cache.
  void run(int tasks, const WorkInCallersMode& work) {
    if (tasks < 1) return;
    const std::scoped_lock turn(turn_);
    work_ = &work;
    unfinished_ = tasks - 1;
    unstarted_ = tasks - 1;
    posted_.notify();
    work(0);
    drain();
    finished_.wait([&] { return unfinished_ == 0; });
  }

 private:
  void serve() {
    while (!stopping_) {
      posted_.wait([&] { return unstarted_ > 0 || stopping_; });
      drain();
    }
  }

  /// Runs tasks until none is left to start.
  void drain() {
    for (int task = unstarted_; task > 0;) {
      if (!unstarted_.compare_exchange_weak(task, task - 1)) continue;
      (*work_)(task);
      if (--unfinished_ == 0) finished_.notify();
      task = unstarted_;
    }
  }

  std::mutex turn_;  // Callers take turns.
  Signal posted_;
  Signal finished_;
  const WorkInCallersMode* work_ = nullptr;
  std::atomic<int> unstarted_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> threads_;
};

ThreadPool::ThreadPool(int count)
    : workers_(std::make_unique<Workers>()), generation_(fork_generation()) {
  for (int i = 1; i < count; ++i) workers_->add();
}

ThreadPool::~ThreadPool() {
  // Its threads cannot be joined here, and its locks may be held for ever.
  if (is_inherited()) std::ignore = workers_.release();
}

bool ThreadPool::is_inherited() const { return generation_ != fork_generation(); }

int ThreadPool::count() { return is_inherited() ? 1 : workers_->count() + 1; }

void ThreadPool::run(int tasks, Work work, void* context) {
  if (!is_inherited()) return workers_->run(tasks, {work, context});
  for (int task = 0; task < tasks; ++task) work(context, task);
}

}  // namespace spotweld
