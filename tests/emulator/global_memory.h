// Which addresses belong to which device.
#pragma once
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

namespace emulator {

/// Fills memory that nobody has written. As a float it is NaN.
constexpr int kPoison = 0xff;
/// The owner of mapped host memory.
constexpr int kEveryDevice = -1;

struct Range {
  uintptr_t begin = 0;
  uintptr_t end = 0;
  int device = kEveryDevice;
  int64_t lent_at = -1;  ///< How many launches came before. Negative for the driver's own.

  bool holds(uintptr_t address, size_t bytes) const {
    return address >= begin && address <= end && bytes <= end - address;
  }
};

class GlobalMemory {
 public:
  void* allocate(size_t bytes, int device);
  void free(uintptr_t address);
  int64_t allocations() const { return allocations_; }

  void lend(Range range);
  void forget_lent();

  /// The range that holds this byte, or null.
  const Range* find(uintptr_t address) const;
  /// Faults unless `device` may reach all these bytes. `verb` is for the message.
  const Range& check(uintptr_t address, size_t bytes, int device, const char* verb) const;

 private:
  void insert(Range range);
  std::string whereabouts(uintptr_t address) const;

  std::map<uintptr_t, Range> ranges_;  ///< By their ends. None overlap.
  int64_t allocations_ = 0;
};

}  // namespace emulator
