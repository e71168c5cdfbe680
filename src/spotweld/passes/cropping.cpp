#include "spotweld/passes/cropping.h"

#include <set>

#include "spotweld/ir/contraction.h"
#include "spotweld/passes/simplify.h"

namespace spotweld {
namespace {

struct Crop {
  Dims starts;
  Dims sizes;
};

/// The smallest box of its operand that holds all that a view reads.
Crop box_of(const Node& node) {
  const prim::View& view = *node.as<prim::View>();
  Crop box{view.starts, Dims(view.starts.size(), 1)};
  for (size_t d = 0; d < box.sizes.size(); ++d) {
    for (size_t k = 0; k < node.rank(); ++k) {
      const int64_t reach = view.steps[d][k] * (node.sizes[k] - 1);
      box.starts[d] += std::min<int64_t>(reach, 0);
      box.sizes[d] += std::abs(reach);
    }
  }
  return box;
}

Value cropped(Graph& graph, Node contraction, Node view) {
  const Crop box = box_of(view);
  prim::Contract product = *contraction.product();
  for (prim::View& map : product.maps) {
    for (size_t d = 0; d < map.starts.size(); ++d) {
      for (size_t k = 0; k < box.starts.size(); ++k)
        map.starts[d] += map.steps[d][k] * box.starts[k];
    }
  }
  contraction.primitive = std::move(product);
  contraction.sizes = box.sizes;
  Dims& starts = std::get<prim::View>(view.primitive).starts;
  for (size_t d = 0; d < starts.size(); ++d) starts[d] -= box.starts[d];
  graph.resume_origin(contraction.origin);
  view.operands = {graph.add(std::move(contraction)).id()};
  graph.resume_origin(view.origin);
  return graph.add(std::move(view));
}

}  // namespace

std::optional<Graph> crop_contractions(const Graph& graph) {
  const Table<int> users = count_users(graph);
  std::set<NodeId> slices;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!graph[id].is<prim::View>()) continue;
    const NodeId source = graph[id].operands[0];
    if (graph[source].is<prim::Contract>() && users[source] == 1 &&
        box_of(graph[id]).sizes != graph[source].sizes)
      slices.insert(id);
  }
  if (slices.empty()) return std::nullopt;

  return replace_nodes(graph, [&](Graph& into, NodeId id, Node node) {
    return slices.contains(id) ? cropped(into, into[node.operands[0]], node)
                               : into.add(std::move(node));
  });
}

}  // namespace spotweld
