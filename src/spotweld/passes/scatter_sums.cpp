#include "spotweld/passes/scatter_sums.h"

#include <algorithm>

#include "spotweld/passes/operand_positions.h"
#include "spotweld/passes/simplify.h"

namespace spotweld {
namespace {

constexpr int64_t kLeastChannels = 8;
constexpr int64_t kLeastAdditionsEach = 4;

std::optional<size_t> channel_of(const Graph& graph, const Node& scatter) {
  if (graph[scatter.operands[0]].count() < kLeastAdditionsEach * scatter.count())
    return std::nullopt;
  DimSet points = 0;
  for (size_t d = 0; d < scatter.rank(); ++d) {
    const NodeId where = scatter.operands[d + 1];
    if (!is_affine(graph, where)) points |= varying_dims(graph[where]);
  }
  for (size_t d = scatter.rank(); d-- > 0;) {
    const DimSet along = varying_dims(graph[scatter.operands[d + 1]]);
    if (along != 0 && (along & points) == 0 && scatter.sizes[d] >= kLeastChannels) return d;
  }
  return std::nullopt;
}

}  // namespace

Table<ScatterSum> find_scatter_sums(const Graph& graph) {
  const Table<int> readers = count_users(graph);
  Table<ScatterSum> sums(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].is<prim::Scatter>()) sums[id] = {{id}, {}, channel_of(graph, graph[id])};
    if (graph[id].is<prim::Update>()) sums[id] = {{id}, graph[id].operands.back()};
    const auto* map = graph[id].as<prim::Map>();
    if (map == nullptr || map->fn != Fn::Add) continue;
    const auto can_take = [&](NodeId operand) {
      return readers[operand] == 1 && !sums[operand].scatters.empty() &&
             !graph[operand].is<prim::Update>();
    };
    const auto as_term = [&](NodeId operand) {
      return can_take(operand) ? sums[operand] : ScatterSum{{}, operand};
    };
    ScatterSum left = as_term(graph[id].operands[0]);
    const ScatterSum right = as_term(graph[id].operands[1]);
    if (left.base && right.base) continue;
    left.scatters.insert(left.scatters.end(), right.scatters.begin(), right.scatters.end());
    if (right.base) left.base = right.base;
    if (right.channel) left.channel = right.channel;
    sums[id] = std::move(left);
    for (const NodeId operand : graph[id].operands) sums[operand].is_taken = can_take(operand);
  }
  return sums;
}

std::optional<prim::View> replaced_slice(const Graph& graph, NodeId update) {
  const Node& node = graph[update];
  if (node.primitive != Primitive(prim::Update{})) return std::nullopt;
  const Dims& sizes = graph[node.operands[0]].sizes;
  prim::View slice;
  for (size_t d = 0; d < node.rank(); ++d) {
    if (!is_affine(graph, node.operands[d + 1])) return std::nullopt;
    const Node& position = graph[node.operands[d + 1]];
    const auto* constant = position.as<prim::Constant>();
    const auto* view = position.as<prim::View>();
    slice.starts.push_back(constant ? constant->value.as_int() : view ? view->starts[0] : 0);
    slice.steps.push_back(view ? view->steps[0] : Dims(sizes.size(), constant ? 0 : 1));
    int64_t last = slice.starts[d];
    if (last < 0) return std::nullopt;
    for (size_t k = 0; k < sizes.size(); ++k) {
      if (slice.steps[d][k] < 0) return std::nullopt;
      last += slice.steps[d][k] * (sizes[k] - 1);
    }
    if (last >= node.sizes[d]) return std::nullopt;
  }
  const Layout place = seen_through(Layout::contiguous(node.sizes), slice, sizes);
  return is_nested(place) ? std::optional(slice) : std::nullopt;
}

bool can_scatter_together(const Graph& graph, NodeId a, NodeId b) {
  const std::span<const NodeId> left = graph[a].operands;
  const std::span<const NodeId> right = graph[b].operands;
  return graph[left[0]].sizes == graph[right[0]].sizes &&
         std::ranges::equal(left.subspan(1), right.subspan(1), [&](NodeId p, NodeId q) {
           return p == q || (!is_affine(graph, p) && !is_affine(graph, q));
         });
}

}  // namespace spotweld
