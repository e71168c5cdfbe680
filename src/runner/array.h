#pragma once
#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "spotweld/spotweld.h"

namespace spotweld::runner {

/// The command line, or a file that it names, cannot be used.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A tensor that owns its memory.
class Array {
 public:
  /// Of zeros. With no strides it is in row-major order; any others have no gaps.
  explicit Array(Type type, Dims strides = {});
  /// Throws unless `bytes` are exactly its elements.
  static Array from_bytes(Type type, std::string_view bytes, Dims strides = {});

  const Type& type() const { return type_; }
  int64_t count() const;
  Tensor tensor() {
    return {type_.dtype, static_cast<void*>(lines_.data()), type_.sizes, strides_};
  }
  std::string_view bytes() const { return {reinterpret_cast<const char*>(lines_.data()), bytes_}; }
  double element(int64_t offset) const;

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };

  Type type_;
  Dims strides_;
  size_t bytes_;
  std::vector<Line> lines_;
};

using NamedArrays = std::vector<std::pair<std::string, Array>>;

/// "f32[2, 3], min 0, mean 2.5, max 5", or with all the elements if they are few.
std::string summarise(const Array& array);

}  // namespace spotweld::runner
