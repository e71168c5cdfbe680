#include "spotweld/autodiff/cuts.h"

#include <algorithm>
#include <optional>
#include <set>

#include "spotweld/ir/boundary.h"
#include "spotweld/support/table.h"

namespace spotweld::autodiff {
namespace {

/// A smaller section would free too little to be worth a node and a plan of its own.
constexpr int64_t kLeastSectionBytes = int64_t{8} << 20;
constexpr int64_t kMostSections = 24;

int64_t bytes_of(const Node& node) { return node.count() * byte_size(node.dtype); }

/// What a section holds for a node: about one activation for each product, and a weight's gradient.
int64_t held_for(const Graph& graph, const Node& node) {
  if (!node.is<prim::Contract>()) return 0;
  return bytes_of(node) +
         std::min(bytes_of(graph[node.operands[0]]), bytes_of(graph[node.operands[1]]));
}

/// The tensors that a product reads. They are stored and saved anyway, so a cut there is free.
std::vector<bool> find_factors(const Graph& graph) {
  std::vector<bool> is_factor(graph.size());
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    const bool only_moves = node.is<prim::View>() || node.is<prim::Reshape>() ||
                            node.is<prim::Concat>() ||
                            node.primitive == Primitive(prim::Map{Fn::Cast});
    if (!node.is<prim::Contract>() && !(is_factor[id] && only_moves)) continue;
    for (const NodeId operand : node.operands) is_factor[operand] = true;
  }
  return is_factor;
}

struct Candidate {
  std::vector<NodeId> crossing;
  int64_t bytes;
  int64_t held_before;
};

}  // namespace

std::vector<std::vector<NodeId>> choose_cuts(const Graph& graph, const std::vector<bool>& active) {
  Table<NodeId> last_user(graph.size());
  std::vector<bool> is_passed(graph.size());
  for (const Result& result : graph.results()) is_passed[result.node] = active[result.node];
  int64_t total = 0;
  for (NodeId id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (active[id]) total += held_for(graph, node);
    for (size_t i = 0; is_passed[id] && i < node.operands.size(); ++i) {
      const NodeId operand = node.operands[i];
      if (!active[operand] || !carries_gradient(node, i)) continue;
      is_passed[operand] = true;
      last_user[operand] = std::max(last_user[operand], id);
    }
  }
  const int64_t section = std::max(kLeastSectionBytes, total / kMostSections);
  if (total < 2 * section) return {};

  // Of the places that end a section of one to two times that size, the narrowest is taken.
  const std::vector<bool> is_factor = find_factors(graph);
  std::vector<std::vector<NodeId>> cuts;
  std::set<NodeId> live;
  std::set<NodeId> taken;
  std::optional<Candidate> best;
  int64_t held = 0;
  int64_t start = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (active[id]) held += held_for(graph, node);
    if (best && (held - start >= 2 * section || id + 1 == graph.size())) {
      std::erase_if(best->crossing, [&](NodeId each) { return !taken.insert(each).second; });
      cuts.push_back(std::move(best->crossing));
      start = best->held_before;
      best.reset();
    }
    for (const NodeId operand : node.operands) {
      if (last_user[operand] == id) live.erase(operand);
    }
    if (!is_passed[id] || node.is<prim::Input>() || last_user[id] == 0) continue;
    live.insert(id);
    const auto is_tensor = [&](NodeId each) { return graph[each].is<prim::Distinct>(); };
    if (!is_factor[id] || held - start < section || total - held < section / 2 ||
        !std::ranges::all_of(live, is_tensor))
      continue;
    int64_t bytes = 0;
    for (const NodeId each : live) bytes += bytes_of(graph[each]);
    if (!best || bytes < best->bytes) best = Candidate{{live.begin(), live.end()}, bytes, held};
  }
  return cuts;
}

}  // namespace spotweld::autodiff
