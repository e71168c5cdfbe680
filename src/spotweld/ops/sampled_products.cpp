#include "spotweld/ops/sampled_products.h"

#include <algorithm>
#include <map>
#include <set>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/contraction.h"
#include "spotweld/ir/derivative.h"

namespace spotweld::ops {
namespace {

/// Tiles multiply up to so many times faster than a sum of gathered terms does.
constexpr int64_t kLeastSparsity = 32;
constexpr int kLongestChain = 128;
constexpr int kMostNodes = 512;

using Places = std::vector<Value>;

/// The places in a view's operand.
Places through(const prim::View& map, const Places& where) {
  Places inner;
  for (size_t d = 0; d < map.starts.size(); ++d) {
    Value place;
    for (size_t k = 0; k < where.size(); ++k) {
      if (map.steps[d][k] == 0) continue;
      const Value part = map.steps[d][k] == 1 ? where[k] : where[k] * map.steps[d][k];
      place = place.is_defined() ? place + part : part;
    }
    const Value start = where[0].graph().constant(map.starts[d], where[0].sizes());
    inner.push_back(!place.is_defined() ? start : map.starts[d] == 0 ? place : place + start);
  }
  return inner;
}

class Sampling {
 public:
  Sampling(Graph& graph, std::set<NodeId> shared) : graph_(graph), shared_(std::move(shared)) {}

  /// Whether the node is made, element by element, from a product or a broadcast.
  bool is_worth_it(NodeId id, int& budget) const {
    const Node& node = graph_[id];
    if (--budget < 0 || !can_enter(id)) return false;
    if (node.is<prim::Contract>()) return true;
    if (node.is<prim::View>() && node.count() > graph_[node.operands[0]].count())
      return graph_[node.operands[0]].count() > 1;
    return std::ranges::any_of(node.operands,
                               [&](NodeId operand) { return is_worth_it(operand, budget); });
  }

  Value at(NodeId id, const Places& where) {
    std::pair key(id, std::vector<NodeId>());
    for (const Value place : where) key.second.push_back(place.id());
    if (const auto known = made_.find(key); known != made_.end()) return known->second;
    if (const auto* same = graph_[id].as<prim::Constant>())
      return graph_.constant(same->value, where[0].sizes());
    const bool enters = can_enter(id) && ++entered_ <= kMostNodes;
    return made_[key] = enters ? enter(graph_[id], where) : gather({graph_, id}, where);
  }

 private:
  bool can_enter(NodeId id) const {
    const Node& node = graph_[id];
    if (shared_.contains(id)) return false;
    if (node.is<prim::Custom>() && node.operands.size() > 1) {
      int budget = kLongestChain;
      return is_elementwise(node.operands[0], std::span(node.operands).subspan(1), budget) &&
             std::ranges::all_of(node.operands,
                                 [&](NodeId each) { return graph_[each].sizes == node.sizes; });
    }
    return node.is<prim::Map>() || node.is<prim::View>() || node.is<prim::Contract>() ||
           node.is_marker();
  }

  /// Only then does a rule for gradients hold for a choice of the elements.
  bool is_elementwise(NodeId id, std::span<const NodeId> inputs, int& budget) const {
    const Node& node = graph_[id];
    if (std::ranges::count(inputs, id) > 0 || varying_dims(node) == 0) return true;
    return --budget > 0 && (node.is<prim::Map>() || node.is_marker()) &&
           std::ranges::all_of(node.operands,
                               [&](NodeId each) { return is_elementwise(each, inputs, budget); });
  }

  Value enter(Node node, const Places& where) {
    if (node.is<prim::Contract>()) return dot_products(node, where);
    if (const auto* map = node.as<prim::View>()) {
      if (map->starts.empty()) return broadcast({graph_, node.operands[0]}, where[0].sizes());
      return at(node.operands[0], through(*map, where));
    }
    node.sizes = where[0].sizes();
    for (NodeId& operand : node.operands) operand = at(operand, where).id();
    return graph_.add(std::move(node));
  }

  Value dot_products(const Node& node, Places where) {
    const Dims points = where[0].sizes();
    Dims sizes = points;
    Dims padded = points;
    for (const int64_t size : node.product()->summed) {
      sizes.push_back(size);
      padded.push_back(1);
    }
    for (Value& place : where) place = broadcast(reshape(place, padded), sizes);
    DimSet summed = 0;
    for (size_t d = points.size(); d < sizes.size(); ++d) {
      where.push_back(positions(graph_, sizes, d));
      summed |= dim_set(d);
    }
    graph_.resume_origin(node.origin);
    const auto factor = [&](size_t i) {
      return gather({graph_, node.operands[i]}, through(node.product()->maps.at(i), where));
    };
    const Value left = factor(0);
    return reshape(sum(left * factor(1), summed), points);
  }

  Graph& graph_;
  std::set<NodeId> shared_;  // Others read these, or may ask for their gradients.
  std::map<std::pair<NodeId, std::vector<NodeId>>, Value> made_;
  int entered_ = 0;
};

std::set<NodeId> shared_nodes(const Frame& frame, const Program& program) {
  std::map<int, int> uses;
  for (const Ref ref : program.results) ++uses[ref.id];
  for (const Call& call : program.calls)
    for_each_ref(call.operands, [&](Ref ref) { ++uses[ref.id]; });
  std::set<NodeId> shared;
  for (int id = 0; id < std::ssize(frame.values); ++id) {
    const auto* tensor = std::get_if<Tensor>(&frame.values[id]);
    if (tensor != nullptr && uses[id] > 1 && !tensor->is_absent())
      shared.insert(tensor->storage().read(tensor->storage().whole()).id());
  }
  return shared;
}

}  // namespace

void sample_last_tensor(Frame& frame, const Program& program) {
  Graph& graph = frame.graph;
  auto& tensor = std::get<Tensor>(frame.values.back());
  if (tensor.form().is_complex) return;
  const Node lookup = graph[unmarked(graph, tensor.contents().id())];
  if (!lookup.is<prim::Gather>() || lookup.operands.size() < 3 ||
      lookup.count() * kLeastSparsity > graph[lookup.operands[0]].count())
    return;
  int budget = kLongestChain;
  if (!Sampling(graph, {}).is_worth_it(lookup.operands[0], budget)) return;
  Sampling sampling(graph, shared_nodes(frame, program));
  budget = kLongestChain;
  if (!sampling.is_worth_it(lookup.operands[0], budget)) return;
  Places where;
  for (const NodeId id : std::span(lookup.operands).subspan(1)) where.emplace_back(graph, id);
  tensor = Tensor::fresh(sampling.at(lookup.operands[0], where), tensor.dtype(),
                         tensor.layout().strides);
}

}  // namespace spotweld::ops
