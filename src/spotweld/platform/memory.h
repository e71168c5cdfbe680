#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>

namespace spotweld {

/// Says that fresh memory is about to be written in full. Huge pages then cost one fault where
/// small ones would cost 512. Does nothing to small blocks, or where the system has no such advice.
void prefer_huge_pages(void* data, int64_t bytes);

/// Throws unless so many bytes could be allocated now. `purpose` ends the message.
void require_spare_memory(int64_t bytes, const char* purpose);

/// Uninitialised memory that starts a cache line.
std::shared_ptr<std::byte> allocate_aligned(int64_t bytes);

/// Uninitialised, cache-line-aligned memory for one call. Each thread keeps what it released for
/// its next call, up to a cap, so that a steady workload neither allocates nor faults.
class Scratch {
 public:
  /// A whole model's arena `is_lasting`: its cap is far higher.
  explicit Scratch(int64_t bytes, bool is_lasting = false);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::byte* data() const { return data_; }

 private:
  std::byte* data_ = nullptr;
  int64_t bytes_ = 0;
  bool is_kept_ = true;
};

}  // namespace spotweld
