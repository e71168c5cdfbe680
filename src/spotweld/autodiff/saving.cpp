#include "spotweld/autodiff/saving.h"

#include <algorithm>
#include <map>

#include "spotweld/autodiff/min_cut.h"

namespace spotweld::autodiff {
namespace {

// All in additions. New memory is faulted in, written, held and read, so a stored mask costs a
// little more than reading a float tensor that exists anyway.
constexpr double kKeptByte = 4;
constexpr double kProlongedByte = 8;
constexpr double kStoredByte = 18;
constexpr double kSavedTensor = 4096;
constexpr double kAllocation = 16384;
constexpr double kReducedElement = 8;
constexpr double kTerm = 2;
constexpr double kMovedElement = 16;
constexpr double kRoutineElement = 256;

int64_t capacity(double cost) {
  constexpr double kMost = 1e14;  // So that no sum of costs is unlimited.
  return static_cast<int64_t>(std::min(cost, kMost));
}

int64_t cost_to_save(const Node& node, Saving saving) {
  const double bytes =
      static_cast<double>(node.count()) * static_cast<double>(byte_size(node.dtype));
  switch (saving) {
    case Saving::Kept: return capacity(bytes * kKeptByte + kSavedTensor);
    case Saving::Prolonged: return capacity(bytes * kProlongedByte + kSavedTensor);
    case Saving::Stored: return capacity(bytes * kStoredByte + kSavedTensor + kAllocation);
    case Saving::Impossible: break;
  }
  return MinCut::kUnlimited;
}

int64_t cost_to_recompute(const Graph& graph, const Node& node) {
  const auto count = [](const Node& of) { return static_cast<double>(of.count()); };
  if (const auto* map = node.as<prim::Map>()) return capacity(count(node) * info(map->fn).cost);
  if (node.is<prim::Reduce>()) return capacity(count(graph[node.operands[0]]) * kReducedElement);
  if (const auto* contract = node.as<prim::Contract>())
    return capacity(count(node) * static_cast<double>(element_count(contract->summed)) * kTerm);
  if (node.is<prim::SegmentIds>()) return capacity(count(node) * kTerm);
  if (node.is_routine())
    return capacity((count(node) + count(graph[node.operands[0]])) * kRoutineElement);
  if (node.is<prim::Gather>()) return capacity(count(node) * kMovedElement);
  if (!node.is<prim::Scatter>() && !node.is<prim::Update>()) return 0;
  return capacity((count(node) + count(graph[node.operands[0]])) * kMovedElement);
}

}  // namespace

std::vector<Reading> choose_saved(const Graph& graph, const Readings& readings,
                                  const std::set<NodeId>& needed, const std::set<NodeId>& sources,
                                  const std::function<Saving(Reading)>& saving_of) {
  // On the sink's side, a node's first vertex means that the backward pass computes it, and its
  // second that the backward pass has it.
  struct Vertices {
    int computed;
    int available;
  };
  MinCut network;
  std::map<Reading, Vertices> vertices;
  std::vector<Reading> unexplored;
  const auto vertices_of = [&](Reading reading) {
    if (const auto known = vertices.find(reading); known != vertices.end()) return known->second;
    const Node& node = graph[reading.node];
    const bool is_source = node.is<prim::Input>() || sources.contains(reading.node);
    const Vertices pair{
        network.add_vertex(is_source ? MinCut::kUnlimited : cost_to_recompute(graph, node)),
        network.add_vertex(0)};
    network.add_edge(pair.computed, pair.available, cost_to_save(node, saving_of(reading)));
    if (!is_source) unexplored.push_back(reading);
    return vertices[reading] = pair;
  };
  for (const NodeId id : needed) {
    network.add_edge(vertices_of(readings.by_derivative(id)).available, MinCut::kSink,
                     MinCut::kUnlimited);
  }
  while (!unexplored.empty()) {
    const Reading user = unexplored.back();
    unexplored.pop_back();
    for (const NodeId operand : graph[user.node].operands) {
      network.add_edge(vertices_of(readings.operand_of(user, operand)).available,
                       vertices[user].computed, MinCut::kUnlimited);
      if (graph[user.node].is<prim::Check>()) break;  // It has passed.
    }
  }

  const std::vector<bool> is_backward = std::move(network).solve();
  std::vector<Reading> saved;
  for (const auto& [reading, pair] : vertices) {
    if (is_backward[pair.available] && !is_backward[pair.computed]) saved.push_back(reading);
  }
  return saved;
}

}  // namespace spotweld::autodiff
