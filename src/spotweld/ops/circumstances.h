// What a decomposition may depend on, besides its arguments' sizes, strides and dtypes. It notes
// which of those it did depend on, so that a plan is told apart by no more than it must be.
#pragma once
#include <array>
#include <cstdint>
#include <deque>

#include "spotweld/support/scalar.h"

namespace spotweld {

/// A state of the host's thread that changes what a few ops do.
enum class Mode : uint8_t {
  /// The call may be repeated without us, as a checkpoint does, and must draw the same numbers.
  MayBeReplayed,
  /// New memory is filled with NaN or the largest integer, to expose a read of it.
  PoisonsEmpty,
};
constexpr std::array kModes{Mode::MayBeReplayed, Mode::PoisonsEmpty};

class Modes {
 public:
  virtual ~Modes() = default;
  virtual bool is_on(Mode mode) const = 0;
};

struct Circumstances {
  struct Number {
    bool varies = false;   ///< Kernels are to read it from its argument, and not as a constant.
    bool is_read = false;  ///< The decomposition needed its value all the same.
  };

  const Modes* modes = nullptr;  ///< All are off without it.
  std::array<bool, kModes.size()> is_asked = {};
  std::deque<Number> numbers = {};  ///< By argument, as far as any varies.

  bool ask(Mode mode) {
    is_asked.at(static_cast<size_t>(mode)) = true;
    return modes != nullptr && modes->is_on(mode);
  }
};

/// Numbers of one kind fit the same float dtypes, so a plan that reads one at run time serves all.
/// Zero for those that each need a plan of their own.
inline int kind_of_number(Scalar number) {
  const double value = number.as_double();
  const double size = value < 0 ? -value : value;
  if (number.dtype() == DType::Bool || !(size <= 3.38e38)) return 0;
  return size <= 65504 ? 1 : 2;
}

}  // namespace spotweld
