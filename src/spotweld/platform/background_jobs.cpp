#include "spotweld/platform/background_jobs.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <system_error>
#include <thread>

#include "spotweld/platform/cores.h"
#include "spotweld/platform/fork.h"

namespace spotweld::background_jobs {
namespace {

constexpr int kMostWorkers = 7;

using Lock = std::unique_lock<std::mutex>;

/// Never destroyed, since its workers never end. Whoever changes it delays forks, and waits only
/// for work that has started.
class Board {
 public:
  static Board& instance() {
    static std::atomic<Board*> current;
    Board* board = current;
    if (board != nullptr && board->generation_ == fork_generation()) return *board;
    auto fresh = std::make_unique<Board>();
    return current.compare_exchange_strong(board, fresh.get()) ? *fresh.release() : *board;
  }

  void post(const CacheKey& key, std::function<void()> work) {
    const Lock lock(mutex_);
    if (running_.contains(key) || std::ranges::count(waiting_, key, &Job::key) > 0) return;
    if (workers_ < std::min(most_workers_, static_cast<int>(waiting_.size() + running_.size()) + 1))
      hire();
    if (workers_ == 0) return;
    waiting_.push_back({key, std::move(work)});
    changed_.notify_all();
  }

  void run_now(const CacheKey& key, const std::function<void()>& work) {
    Lock lock(mutex_);
    help_while(lock, [&] { return running_.contains(key); });
    std::erase_if(waiting_, [&](const Job& job) { return job.key == key; });
    run(lock, key, work);
  }

  void finish() {
    Lock lock(mutex_);
    help_while(lock, [&] { return !waiting_.empty() || !running_.empty(); });
  }

 private:
  struct Job {
    CacheKey key;
    std::function<void()> work;
  };

  void hire() {
    try {
      std::thread([this] { serve(); }).detach();
      ++workers_;
    } catch (const std::system_error&) {
      most_workers_ = workers_;
    }
  }

  [[noreturn]] void serve() {
    while (true) {
      Lock lock(mutex_);
      changed_.wait(lock, [&] { return !waiting_.empty(); });
      lock.unlock();
      const ForkDelay delay;
      lock.lock();
      if (!waiting_.empty()) run_next(lock);
    }
  }

  template <typename Condition>
  void help_while(Lock& lock, Condition goes_on) {
    while (goes_on()) waiting_.empty() ? changed_.wait(lock) : run_next(lock);
  }

  void run_next(Lock& lock) {
    const Job job = std::move(waiting_.front());
    waiting_.pop_front();
    run(lock, job.key, job.work);
  }

  void run(Lock& lock, const CacheKey& key, const std::function<void()>& work) {
    const auto entry = running_.insert(key).first;
    lock.unlock();
    std::exception_ptr error;
    try {
      work();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    running_.erase(entry);
    changed_.notify_all();
    if (error) std::rethrow_exception(error);
  }

  int64_t generation_ = fork_generation();
  // Whoever waits is one more.
  int most_workers_ = std::min(usable_cores() - 1, kMostWorkers);
  int workers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> waiting_;
  std::set<CacheKey> running_;
};

}  // namespace

void post(const CacheKey& key, std::function<void()> work) {
  const ForkDelay delay;
  Board::instance().post(key, std::move(work));
}

void run_now(const CacheKey& key, const std::function<void()>& work) {
  const ForkDelay delay;
  Board::instance().run_now(key, work);
}

void finish() {
  const ForkDelay delay;
  Board::instance().finish();
}

}  // namespace spotweld::background_jobs
