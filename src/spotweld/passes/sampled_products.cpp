#include "spotweld/passes/sampled_products.h"

#include <set>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/contraction.h"
#include "spotweld/passes/simplify.h"

namespace spotweld {
namespace {

/// Tiles multiply up to so many times faster than a sum of gathered terms does.
constexpr int64_t kLeastSparsity = 64;
constexpr int kLongestChain = 32;

Value sampled_contraction(Graph& graph, const Node& node, std::vector<Value> where) {
  const Dims points = where[0].sizes();
  Dims sizes = points;
  Dims padded = points;
  for (const int64_t size : node.product()->summed) {
    sizes.push_back(size);
    padded.push_back(1);
  }
  for (Value& position : where) position = reshape(position, padded);
  DimSet summed = 0;
  for (size_t d = points.size(); d < sizes.size(); ++d) {
    where.push_back(positions(graph, sizes, d));
    summed |= dim_set(d);
  }
  const auto factor = [&](size_t i) {
    return gather(view({graph, node.operands[i]}, loops_of(node), node.product()->maps.at(i)),
                  where);
  };
  const Value left = factor(0);
  return reshape(sum(left * factor(1), summed), points);
}

/// `chain` has the nodes that are computed only at those places.
Value sampled(Value source, const std::vector<Value>& where, const std::set<NodeId>& chain) {
  if (!chain.contains(source.id())) return gather(source, where);
  Graph& graph = source.graph();
  Node node = source.node();
  graph.resume_origin(node.origin);
  if (node.is<prim::Contract>()) return sampled_contraction(graph, node, where);
  node.sizes = where[0].sizes();
  for (NodeId& operand : node.operands) operand = sampled({graph, operand}, where, chain).id();
  return graph.add(std::move(node));
}

}  // namespace

std::optional<Graph> sample_contractions(const Graph& graph) {
  const Table<int> users = count_users(graph);
  Table<int> depth(graph.size());  // 1 for a contraction with one user, 2 for a Map of that, ...
  std::set<NodeId> gathers;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.is<prim::Gather>() && depth[node.operands[0]] > 0 &&
        node.count() * kLeastSparsity <= graph[node.operands[0]].count())
      gathers.insert(id);
    if (users[id] != 1) continue;
    if (node.is<prim::Contract>() && node.rank() > 0) depth[id] = 1;
    for (const NodeId operand : node.operands) {
      if (node.is<prim::Map>() && depth[operand] > 0)
        depth[id] = std::max(depth[id], depth[operand] + 1);
    }
    if (depth[id] > kLongestChain) depth[id] = 0;
  }
  if (gathers.empty()) return std::nullopt;

  std::set<NodeId> chain;
  return replace_nodes(graph, [&](Graph& into, NodeId id, Node node) {
    if (!gathers.contains(id)) {
      const Value copy = into.add(std::move(node));
      if (depth[id] > 0) chain.insert(copy.id());
      return copy;
    }
    std::vector<Value> where;
    for (size_t i = 1; i < node.operands.size(); ++i) where.emplace_back(into, node.operands[i]);
    return sampled({into, node.operands[0]}, where, chain);
  });
}

}  // namespace spotweld
