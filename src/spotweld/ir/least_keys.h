#pragma once
#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

namespace spotweld {

using KeyAndPosition = std::pair<int64_t, int64_t>;

/// Moves the `count` least keys to the front, in order. PyTorch's topk and its unstable sort
/// promise no order for equal keys. This calls the standard library as they do, to give theirs.
inline void select_least_keys(std::span<KeyAndPosition> items, int64_t count) {
  const auto is_less = [](const KeyAndPosition& a, const KeyAndPosition& b) {
    return a.first < b.first;
  };
  if (count == std::ssize(items)) return std::sort(items.begin(), items.end(), is_less);
  if (count * 64 <= std::ssize(items))
    return std::partial_sort(items.begin(), items.begin() + count, items.end(), is_less);
  std::nth_element(items.begin(), items.begin() + count - 1, items.end(), is_less);
  std::sort(items.begin(), items.begin() + count - 1, is_less);
}

}  // namespace spotweld
