#include "spotweld/passes/saved_layouts.h"

#include <algorithm>
#include <limits>

#include "spotweld/passes/tiling.h"

namespace spotweld {

Graph choose_saved_layouts(const Graph& graph, size_t first, const Limits& limits) {
  const Graph simple = choose_contractions(graph, limits, false);
  const Table<Traits> traits = find_traits(simple, limits, Nesting::Free);
  Graph chosen = graph.empty_copy();
  chosen.keep_markers(graph.keeps_markers());
  for (NodeId id = 0; id < graph.size(); ++id) {
    chosen.resume_origin(graph[id].origin);
    chosen.add(graph[id]);
  }
  for (size_t i = 0; i < graph.results().size(); ++i) {
    Result result = graph.results()[i];
    const NodeId node = simple.results()[i].node;
    const Dims& sizes = graph[result.node].sizes;
    if (i >= first && traits[node].follows_tiles && simple[node].sizes == sizes) {
      Dims order = traits[node].strides;
      std::ranges::replace(order, 0, std::numeric_limits<int64_t>::max());
      result.strides = dense_strides_like(sizes, order);
    }
    chosen.add_result(std::move(result));
  }
  return chosen;
}

}  // namespace spotweld
