// Which calls of a region one plan serves.
#pragma once
#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "spotweld/compiler/region.h"

namespace spotweld {

/// Where an argument lies, relative to the lowest one that it overlaps, directly or not.
struct Overlap {
  int argument;
  int base;
  int64_t bytes;
};

std::vector<Overlap> find_overlaps(std::span<const Argument> arguments);

/// Writes the keys of one region's plans. They hold a number's value or a mode only once some
/// decomposition has depended on it. Thread-safe.
class Signatures {
 public:
  /// Of the first `count` arguments, numbers may be left for kernels to read.
  explicit Signatures(int count) : numbers_(static_cast<size_t>(count)) {}

  /// With `planned`, it is the key for a plan that was made in those circumstances.
  void write_key(std::span<const Argument> arguments, const std::vector<Overlap>& overlaps,
                 const Modes* modes, CacheKey& key, const Circumstances* planned = nullptr) const;

  /// For planning a call whose key was not found.
  Circumstances begin_planning(std::span<const Argument> arguments, const Modes* modes);
  /// Makes the keys that are written from now on tell apart all that the plan depends on.
  void end_planning(const Circumstances& circumstances);

 private:
  /// An argument only ever moves down this list. A float starts as Varying.
  enum class Role : uint8_t {
    Steady,   ///< An integer that has changed only with the sizes, if at all: a constant.
    Varying,  ///< Kernels read it.
    Fixed,    ///< A decomposition has needed its value.
  };

  bool varies(size_t argument, Scalar number) const;

  std::vector<std::atomic<Role>> numbers_;
  std::array<std::atomic<bool>, kModes.size()> is_asked_ = {};
  std::mutex mutex_;
  CacheKey last_tensors_;  // Of the call that was planned last.
  std::vector<Scalar> last_numbers_;
};

}  // namespace spotweld
