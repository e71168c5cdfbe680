#include "spotweld/ir/arguments.h"

#include <algorithm>
#include <utility>

namespace spotweld {
namespace {

/// Whether each stride steps over all that the smaller ones reach.
bool is_plain(const Layout& layout) {
  std::vector<std::pair<int64_t, int64_t>> steps;
  for (size_t d = 0; d < layout.sizes.size(); ++d) {
    if (layout.strides[d] < 0) return false;
    if (layout.sizes[d] > 1) steps.emplace_back(layout.strides[d], layout.sizes[d]);
  }
  std::ranges::sort(steps);
  int64_t reach = 0;
  for (const auto& [stride, size] : steps) {
    if (stride <= reach) return element_count(layout.sizes) == 0;
    reach += stride * (size - 1);
  }
  return layout.offset == 0;
}

int64_t bytes_reached(const ArgumentShape& shape) {
  const auto& [sizes, strides, offset] = shape.layout;
  if (element_count(sizes) == 0) return 0;
  int64_t last = offset;
  for (size_t d = 0; d < sizes.size(); ++d)
    last += std::max<int64_t>(strides[d], 0) * (sizes[d] - 1);
  return (last + 1) * byte_size(shape.dtype);
}

void cover(std::optional<ArgumentShape>& whole, const ArgumentShape& access) {
  if (!whole) whole = access;
  whole->is_written |= access.is_written;
  if (whole->dtype == access.dtype && whole->layout == access.layout && is_plain(access.layout))
    return;
  const int64_t bytes = std::max(bytes_reached(*whole), bytes_reached(access));
  if (whole->dtype != access.dtype) whole->dtype = DType::U8;
  whole->layout = Layout::contiguous({bytes / byte_size(whole->dtype)});
}

}  // namespace

std::vector<std::optional<ArgumentShape>> argument_shapes(const Graph& graph) {
  std::vector<std::optional<ArgumentShape>> shapes(static_cast<size_t>(graph.argument_count()));
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (const auto* input = node.as<prim::Input>())
      cover(shapes[input->argument], {node.dtype, {node.sizes, input->strides, input->offset}});
  }
  for (const Result& result : graph.results()) {
    const Node& node = graph[result.node];
    if (result.argument != Result::kFresh)
      cover(shapes[result.argument],
            {node.dtype, {node.sizes, result.strides, result.offset}, true});
  }
  return shapes;
}

}  // namespace spotweld
