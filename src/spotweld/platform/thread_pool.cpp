#include "spotweld/platform/thread_pool.h"

#include <condition_variable>
#include <mutex>
#include <thread>
#include <tuple>
#include <vector>

#include "spotweld/platform/float_mode.h"
#include "spotweld/platform/fork.h"

namespace spotweld {

class ThreadPool::Workers {
 public:
  ~Workers() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  void add() {
    threads_.emplace_back([this] { serve(); });
  }

  int count() const { return static_cast<int>(threads_.size()); }

  void run(int tasks, const WorkInCallersMode& work) {
    const std::scoped_lock turn(turn_);
    std::unique_lock lock(mutex_);
    work_ = &work;
    unstarted_ = unfinished_ = tasks;
    changed_.notify_all();
    drain(lock);
    changed_.wait(lock, [&] { return unfinished_ == 0; });
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      changed_.wait(lock, [&] { return stopping_ || unstarted_ > 0; });
      drain(lock);
    }
  }

  /// Runs tasks until none is left to start. Holds the lock between them.
  void drain(std::unique_lock<std::mutex>& lock) {
    while (unstarted_ > 0) {
      const int task = --unstarted_;
      lock.unlock();
      (*work_)(task);
      lock.lock();
      if (--unfinished_ == 0) changed_.notify_all();
    }
  }

  std::mutex turn_;  // Callers take turns.
  std::mutex mutex_;
  std::condition_variable changed_;
  const WorkInCallersMode* work_ = nullptr;
  int unstarted_ = 0;
  int unfinished_ = 0;
  bool stopping_ = false;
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
