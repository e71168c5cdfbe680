// How a check that fails on a GPU reaches the host, with nobody waiting for it.
#pragma once
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "spotweld/cuda/api/device.h"
#include "spotweld/runtime/plan.h"

namespace spotweld::cuda {

/// One device's records, in the host's memory, which kernels write across the bus. A kernel that
/// fills a record then sets the alarm, so the host looks at one word. Thread-safe.
class Failures {
 public:
  static Failures& of(const Device& device);
  /// Waits for each device that has checks, and raises if one failed.
  static void raise_any();

  explicit Failures(const Device& device) : device_(device) {}  ///< Use `of`.

  /// See Target::watch. Plans with the same checks share their records.
  Failure* watch(const std::vector<PlannedCheck>& checks);

  /// Null until something is watched.
  int64_t* alarm() const { return alarm_.load(std::memory_order_acquire); }
  bool is_alarmed() const;

  /// Clears every record, and throws one error for all that were filled, if any.
  void raise();

 private:
  struct Watched {
    PlannedCheck check;
    Failure* record;
  };

  std::span<Failure> take_records(size_t count);

  const Device& device_;
  std::atomic<int64_t*> alarm_ = nullptr;
  std::mutex mutex_;
  std::vector<Memory> pages_;
  std::span<Failure> spare_;
  std::vector<Watched> watched_;
  std::map<std::string, Failure*> by_description_;
};

}  // namespace spotweld::cuda
