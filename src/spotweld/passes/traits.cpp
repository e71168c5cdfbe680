#include "spotweld/passes/traits.h"

#include <algorithm>
#include <limits>

#include "spotweld/passes/tiling.h"

namespace spotweld {
namespace {

constexpr int kLoadCost = 3;
constexpr int64_t kCostCap = 1000;
// Reductions this short are unrolled, and then are no different from pointwise work.
constexpr int64_t kShortReduction = 4;

int64_t distinct_elements(const Dims& sizes, const Dims& strides) {
  int64_t count = 1;
  for (size_t d = 0; d < sizes.size(); ++d) count *= strides[d] != 0 ? sizes[d] : 1;
  return count;
}

Dims strides_of(const Graph& graph, const Node& node, const Table<Traits>& traits) {
  if (const auto* input = node.as<prim::Input>()) return input->strides;
  if (node.is<prim::Update>()) {
    const Dims& base = traits[node.operands.back()].strides;
    const bool is_whole = distinct_elements(node.sizes, base) == node.count();
    return is_whole ? base : contiguous_strides(node.sizes);
  }
  Dims strides(node.rank());
  if (const auto* view = node.as<prim::View>()) {
    const Dims& source = traits[node.operands[0]].strides;
    for (size_t d = 0; d < source.size(); ++d) {
      for (size_t k = 0; k < node.rank(); ++k)
        strides[k] += source[d] * std::abs(view->steps[d][k]);
    }
    return strides;
  }
  if (node.is<prim::Reshape>() && traits[node.operands[0]].follows_tiles) {
    const Dims& sizes = graph[node.operands[0]].sizes;
    const Layout source{sizes, dense_strides_like(sizes, traits[node.operands[0]].strides)};
    if (const std::optional<Dims> same = reshaped_strides(source, node.sizes)) return *same;
  }
  if (node.is<prim::Iota>() || node.is<prim::Reshape>() || node.is<prim::Gather>() ||
      node.is<prim::Scatter>() || node.is<prim::SegmentReduce>() || node.is_routine()) {
    return contiguous_strides(node.sizes);
  }
  int64_t most = 0;
  for (const NodeId operand : node.operands) {
    const int64_t count = distinct_elements(graph[operand].sizes, traits[operand].strides);
    const int64_t weight = 2 * count + (traits[operand].follows_tiles ? 1 : 0);
    if (weight > most) strides = traits[operand].strides;
    most = std::max(most, weight);
  }
  return strides;
}

Reduced classify(const Node& node, const Node& operand, const Dims& strides, const Limits& limits,
                 Nesting nesting) {
  const int64_t length = operand.count() / node.count();
  if (length <= kShortReduction && nesting == Nesting::Free) return Reduced::No;
  // How far apart a row's nearest elements are, and whether any other row lies between them.
  int64_t pitch = std::numeric_limits<int64_t>::max();
  int64_t nearest_row = pitch;
  for (size_t d = 0; d < operand.rank(); ++d) {
    if (operand.sizes[d] == 1 || strides[d] == 0) continue;
    int64_t& nearest = contains(node.as<prim::Reduce>()->dims, d) ? pitch : nearest_row;
    nearest = std::min(nearest, strides[d]);
  }
  bool too_long = node.count() < limits.enough_rows && length > limits.longest_row;
  if (nearest_row < pitch) {
    // A walk down wide columns touches a new page at each step, which no prefetcher follows.
    const bool is_scattered =
        pitch > limits.column_width && operand.count() > limits.cached_elements;
    too_long = length > (is_scattered ? limits.tallest_scattered_column : limits.tallest_column);
  }
  return too_long ? Reduced::InChunks : Reduced::ByRow;
}

}  // namespace

Table<Traits> find_traits(const Graph& graph, const Limits& limits, Nesting nesting) {
  Table<Traits> all(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    Traits& traits = all[id];
    if (node.is<prim::Call>()) continue;
    if (node.product() != nullptr) {
      Dims order = contiguous_strides(node.sizes);
      if (limits.tile_vector_bytes != 0) order[best_tiling(graph, node, all, limits).dim] = 0;
      traits = {dense_strides_like(node.sizes, order), kLoadCost, Reduced::No, true};
      continue;
    }
    traits.follows_tiles =
        std::ranges::any_of(node.operands, [&](NodeId each) { return all[each].follows_tiles; });
    traits.strides = node.is<prim::Project>() ? layout_of_result(graph, id).strides
                                              : strides_of(graph, node, all);
    if (node.is<prim::Input>() || node.is<prim::Project>() || node.is<prim::Scatter>() ||
        node.is<prim::Update>()) {
      traits.cost = kLoadCost;
      continue;
    }
    int64_t cost = 0;
    for (const NodeId operand : node.operands) {
      const bool is_broadcast = graph[operand].count() < node.count() && !node.is<prim::Concat>();
      cost += is_broadcast ? std::min(all[operand].cost, 1) : all[operand].cost;
      if (graph[operand].count() == node.count()) {
        traits.reduced = std::max(traits.reduced, all[operand].reduced);
      }
    }
    if (const auto* map = node.as<prim::Map>()) cost += info(map->fn).cost;
    if (node.is<prim::Reduce>()) {
      const Node& operand = graph[node.operands[0]];
      cost = (cost + 1) * std::min(operand.count() / node.count(), kCostCap);
      traits.reduced = classify(node, operand, traits.strides, limits, nesting);
    }
    if (node.is<prim::SegmentReduce>()) {
      cost = kCostCap;
      traits.reduced = Reduced::ByRow;
    }
    traits.cost = static_cast<int>(std::min(cost, kCostCap));
  }
  return all;
}

}  // namespace spotweld
