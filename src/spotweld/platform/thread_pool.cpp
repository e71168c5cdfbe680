#include "spotweld/platform/thread_pool.h"

namespace spotweld {

ThreadPool::ThreadPool(int count) {
  for (int i = 1; i < count; ++i) workers_.emplace_back([this] { serve(); });
}

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int tasks, Work work, void* context) {
  const std::scoped_lock turn(turn_);
  std::unique_lock lock(mutex_);
  work_ = work;
  context_ = context;
  unstarted_ = unfinished_ = tasks;
  changed_.notify_all();
  drain(lock);
  changed_.wait(lock, [&] { return unfinished_ == 0; });
}

void ThreadPool::serve() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    changed_.wait(lock, [&] { return stopping_ || unstarted_ > 0; });
    drain(lock);
  }
}

void ThreadPool::drain(std::unique_lock<std::mutex>& lock) {
  while (unstarted_ > 0) {
    const int task = --unstarted_;
    lock.unlock();
    work_(context_, task);
    lock.lock();
    if (--unfinished_ == 0) changed_.notify_all();
  }
}

}  // namespace spotweld
