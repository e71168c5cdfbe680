#include "spotweld/support/layout.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace spotweld {

int64_t element_count(const Dims& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies<>());
}

Dims contiguous_strides(const Dims& sizes) {
  Dims strides(sizes.size());
  int64_t stride = 1;
  for (size_t d = sizes.size(); d-- > 0;) {
    strides[d] = stride;
    stride *= std::max<int64_t>(sizes[d], 1);
  }
  return strides;
}

std::optional<Dims> reshaped_strides(const Layout& layout, const Dims& sizes) {
  if (element_count(sizes) == 0 && sizes == layout.sizes) return layout.strides;
  if (element_count(sizes) == 0 || layout.sizes.empty()) return contiguous_strides(sizes);

  // Each run of old dimensions that steps evenly through memory must become whole new dimensions.
  Dims strides(sizes.size());
  size_t unassigned = sizes.size();
  for (size_t d = layout.sizes.size(); d > 0;) {
    const int64_t step = layout.strides[--d];
    int64_t run = layout.sizes[d];
    while (d > 0 && (layout.sizes[d - 1] == 1 || layout.strides[d - 1] == run * step)) {
      run *= layout.sizes[--d];
    }
    int64_t covered = 1;
    while (unassigned > 0 && (covered < run || sizes[unassigned - 1] == 1)) {
      strides[--unassigned] = covered * step;
      covered *= sizes[unassigned];
    }
    if (covered != run) return std::nullopt;
  }
  return strides;
}

Dims dense_strides_like(const Dims& sizes, const Dims& like) {
  std::vector<size_t> order(sizes.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return like[a] < like[b]; });
  Dims strides(sizes.size());
  int64_t stride = 1;
  for (const size_t d : order) {
    strides[d] = stride;
    stride *= std::max<int64_t>(sizes[d], 1);
  }
  return strides;
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (size_t d = 0; d < dims.size(); ++d) text += (d == 0 ? "" : ", ") + std::to_string(dims[d]);
  return text + "]";
}

int64_t span_of(std::span<const int64_t> sizes, std::span<const int64_t> strides) {
  if (std::ranges::find(sizes, 0) != sizes.end()) return 0;
  int64_t last = 0;
  for (size_t d = 0; d < sizes.size(); ++d) last += (sizes[d] - 1) * strides[d];
  return last + 1;
}

std::vector<size_t> outermost_first(const Layout& layout) {
  std::vector<size_t> order;
  for (size_t d = 0; d < layout.sizes.size(); ++d) {
    if (layout.sizes[d] > 1) order.push_back(d);
  }
  std::ranges::sort(order, std::greater(), [&](size_t d) { return layout.strides[d]; });
  return order;
}

bool Layout::has_strides(std::span<const int64_t> others) const {
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] > 1 && strides[d] != others[d]) return element_count(sizes) == 0;
  }
  return true;
}

bool is_nested(const Layout& layout) {
  const std::vector<size_t> order = outermost_first(layout);
  int64_t span = 1;
  for (auto d = order.rbegin(); d != order.rend(); ++d) {
    if (layout.strides[*d] < span) return false;
    span += (layout.sizes[*d] - 1) * layout.strides[*d];
  }
  return true;
}

}  // namespace spotweld
