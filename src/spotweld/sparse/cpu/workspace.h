#pragma once
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

namespace spotweld::sparse {

/// Uninitialised arrays that live until the end of one call. Each calling thread keeps one block of
/// at most `kMostKeptBytes` for its next call, so that a steady workload neither allocates nor
/// faults. Tasks may take from it side by side.
class Workspace {
 public:
  static constexpr int64_t kMostKeptBytes = int64_t{64} << 20;

  Workspace();
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  /// Shares no cache line with another array, and has one to spare at its end for vector stores.
  template <typename T>
  T* take(int64_t count) {
    return static_cast<T*>(take_bytes(count * int64_t{sizeof(T)}));
  }

  /// What this thread keeps at present.
  static int64_t kept_bytes();

 private:
  struct Free {
    void operator()(std::byte* data) const;
  };
  struct Block {
    std::unique_ptr<std::byte, Free> data;
    int64_t bytes = 0;
  };

  static Block& kept();
  /// Empty if there is no memory.
  static Block allocate(int64_t bytes);
  void* take_bytes(int64_t bytes);

  Block main_;
  std::atomic<int64_t> used_ = 0;  // Of the main block.
  std::mutex mutex_;
  std::vector<Block> overflow_;
  int64_t overflow_bytes_ = 0;
};

}  // namespace spotweld::sparse
