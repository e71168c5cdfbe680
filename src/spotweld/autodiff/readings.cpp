#include "spotweld/autodiff/readings.h"

#include <algorithm>

namespace spotweld::autodiff {

Readings::Readings(const Graph& graph, const std::vector<bool>& is_changeable)
    : is_result_(graph.size()), passes_change_(is_changeable) {
  passes_change_.resize(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    is_result_[id] = id < std::ssize(is_changeable) && graph[id].is<prim::Distinct>();
    const auto passes = [&](NodeId operand) { return passes_change_[operand]; };
    if (!is_result_[id] && std::ranges::any_of(graph[id].operands, passes))
      passes_change_[id] = true;
  }
}

}  // namespace spotweld::autodiff
