#pragma once
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "spotweld/support/small_vector.h"

namespace spotweld {

using Dims = SmallVector<int64_t, 6>;

int64_t element_count(const Dims& sizes);
Dims contiguous_strides(const Dims& sizes);

/// Strides with no gaps that keep the dimensions in the order that `like` has them.
Dims dense_strides_like(const Dims& sizes, const Dims& like);

/// The distance from a tensor's first element to one past its last; 0 if it has none.
int64_t span_of(std::span<const int64_t> sizes, std::span<const int64_t> strides);

/// "[8, 128]"
std::string to_string(const Dims& dims);

/// Where a tensor's elements lie, counted in elements from a base address. No stride is negative.
struct Layout {
  Dims sizes;
  Dims strides;
  int64_t offset = 0;

  static Layout contiguous(const Dims& sizes) { return {sizes, contiguous_strides(sizes)}; }

  int64_t span() const { return span_of(sizes, strides); }

  /// Whether these are its strides, wherever a stride makes a difference.
  bool has_strides(std::span<const int64_t> others) const;
  bool operator==(const Layout&) const = default;
};

/// The strides that show the same elements under other sizes, if any do.
std::optional<Dims> reshaped_strides(const Layout& layout, const Dims& sizes);

/// The dimensions longer than 1, outermost in memory first.
std::vector<size_t> outermost_first(const Layout& layout);

/// Whether each stride steps over everything that the smaller ones reach. Then no two elements
/// share an address, and division finds the element at an address.
bool is_nested(const Layout& layout);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace spotweld
