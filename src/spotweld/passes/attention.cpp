#include "spotweld/passes/attention.h"

#include <bit>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/contraction.h"

namespace spotweld {
namespace {

/// A task keeps a row of totals this wide for each of its queries.
constexpr int64_t kWidestValue = 512;
constexpr int kLongestScoreChain = 32;

struct Softmax {
  NodeId scores;
  size_t dim;
  bool zeroes_masked_rows;
};

/// Reads the forms that ops/statistics.h builds, as `simplify` leaves them.
class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph) {}

  std::optional<Softmax> softmax(NodeId id) const {
    // Weights that are never stored need not be rounded to 16 bits.
    if (applies(id, Fn::Cast) && applies(operand(id, 0), Fn::Cast) &&
        is_half(graph_[operand(id, 0)].dtype) &&
        graph_[operand(operand(id, 0), 0)].dtype == graph_[id].dtype)
      id = operand(operand(id, 0), 0);
    if (!applies(id, Fn::Mul)) return std::nullopt;
    const NodeId exponentials = operand(id, 0);
    if (!applies(exponentials, Fn::Exp) || !applies(operand(exponentials, 0), Fn::Sub))
      return std::nullopt;
    const NodeId scores = operand(operand(exponentials, 0), 0);
    NodeId largest = before_broadcast(operand(operand(exponentials, 0), 1));
    NodeId inverse = before_broadcast(operand(id, 1));
    const bool is_safe = applies(inverse, Fn::Select);
    if (is_safe) {
      const NodeId test = operand(inverse, 0);
      const bool zeroes = applies(test, Fn::Eq) && is_number(operand(test, 1), 0) &&
                          is_number(operand(inverse, 1), 0);
      inverse = operand(inverse, 2);
      if (!zeroes || !applies(inverse, Fn::Div) || operand(test, 0) != operand(inverse, 1) ||
          !applies(largest, Fn::FastMax) || !(number(operand(largest, 1)) < -3e38))
        return std::nullopt;
      largest = operand(largest, 0);
    }
    if (!applies(inverse, Fn::Div) || !is_number(operand(inverse, 0), 1)) return std::nullopt;
    const DimSet dims = reduced_dims(operand(inverse, 1), Fn::Add, exponentials);
    if (!std::has_single_bit(dims) || reduced_dims(largest, Fn::FastMax, scores) != dims)
      return std::nullopt;
    return Softmax{scores, static_cast<size_t>(std::countr_zero(dims)), is_safe};
  }

  /// The dimension of the queries, if the scores are select(key <= query, ..., -inf).
  std::optional<size_t> causal_dim(const Softmax& softmax) const {
    if (!applies(softmax.scores, Fn::Select) ||
        !is_number(operand(softmax.scores, 2), -std::numeric_limits<double>::infinity()))
      return std::nullopt;
    const NodeId test = before_broadcast(operand(softmax.scores, 0));
    if (!applies(test, Fn::Le) || counted_dim(operand(test, 0)) != softmax.dim) return std::nullopt;
    const std::optional<size_t> queries = counted_dim(operand(test, 1));
    return queries == softmax.dim ? std::nullopt : queries;
  }

  bool comes_from_contraction(NodeId id, int64_t count, int& budget) const {
    const Node& node = graph_[id];
    if (node.count() != count || --budget < 0) return false;
    if (!node.is<prim::Map>() && !node.is<prim::View>() && !node.is<prim::Reshape>())
      return node.is<prim::Contract>();
    return std::ranges::any_of(
        node.operands, [&](NodeId each) { return comes_from_contraction(each, count, budget); });
  }

 private:
  NodeId operand(NodeId id, size_t i) const { return graph_[id].operands[i]; }

  bool applies(NodeId id, Fn fn) const {
    const auto* map = graph_[id].as<prim::Map>();
    return map != nullptr && map->fn == fn;
  }

  /// NaN unless it is a constant.
  double number(NodeId id) const {
    const auto* constant = graph_[id].as<prim::Constant>();
    return constant != nullptr ? constant->value.as_double()
                               : std::numeric_limits<double>::quiet_NaN();
  }
  bool is_number(NodeId id, double value) const { return number(id) == value; }

  NodeId before_broadcast(NodeId id) const {
    const Node& node = graph_[id];
    const auto* view = node.as<prim::View>();
    if (view == nullptr || view->steps.size() != node.rank()) return id;
    const Dims& sizes = graph_[node.operands[0]].sizes;
    for (size_t d = 0; d < node.rank(); ++d) {
      Dims own(node.rank());
      own[d] = sizes[d] > 1 ? 1 : 0;
      if (view->steps[d] != own || view->starts[d] != 0) return id;
    }
    return node.operands[0];
  }

  DimSet reduced_dims(NodeId id, Fn combine, NodeId terms) const {
    const auto* reduce = graph_[id].as<prim::Reduce>();
    const bool suits = reduce != nullptr && reduce->combine == combine && operand(id, 0) == terms;
    return suits ? reduce->dims : 0;
  }

  /// The dimension along which a value is each element's own position.
  std::optional<size_t> counted_dim(NodeId id) const {
    const auto* view = graph_[id].as<prim::View>();
    if (view == nullptr || !graph_[operand(id, 0)].is<prim::Iota>()) return std::nullopt;
    return walk_of(*view, 0);
  }

 public:
  /// The loop whose value is a map's position along a dimension.
  static std::optional<size_t> walk_of(const prim::View& map, size_t dim) {
    const Dims& steps = map.steps[dim];
    const auto one = std::ranges::find(steps, 1);
    if (map.starts[dim] != 0 || one == steps.end() ||
        std::ranges::count(steps, 0) + 1 != std::ssize(steps))
      return std::nullopt;
    return one - steps.begin();
  }

 private:
  const Graph& graph_;
};

/// `bmm` takes weights whose leading dimensions are joined. This gives it a loop for each of them.
std::optional<Node> with_stacks_apart(const Graph& graph, const Node& contraction, size_t i) {
  const Node& joined = graph[contraction.operands[i]];
  if (!joined.is<prim::Reshape>() || joined.rank() != 3) return std::nullopt;
  const Dims& sizes = graph[joined.operands[0]].sizes;
  const prim::Contract& product = *contraction.product();
  if (sizes.size() <= 3 || !std::equal(sizes.end() - 2, sizes.end(), joined.sizes.end() - 2) ||
      Matcher::walk_of(product.maps.at(i), 0) != 0 || contraction.sizes[0] != joined.sizes[0])
    return std::nullopt;

  const Dims stacks(sizes.begin(), sizes.end() - 2);
  const size_t added = stacks.size() - 1;
  const size_t count = loops_of(contraction).size();
  prim::View split{Dims(count), std::vector(count, Dims(count + added))};
  std::ranges::copy(contiguous_strides(stacks), split.steps[0].begin());
  for (size_t k = 1; k < count; ++k) split.steps[k][k + added] = 1;
  prim::Contract apart = product;
  for (prim::View& map : apart.maps) map = compose(map, split, count + added);
  prim::View& weights = apart.maps.at(i);
  for (size_t d = 0; d < added; ++d) weights.starts.insert(weights.starts.begin(), 0);
  weights.steps.insert(weights.steps.begin(), added, Dims());
  for (size_t d = 0; d <= added; ++d) {
    weights.steps[d] = Dims(count + added);
    weights.steps[d][d] = stacks[d] > 1 ? 1 : 0;
  }
  for (Dims& steps : apart.maps.at(1 - i).steps) {
    for (size_t d = 0; d <= added; ++d) steps[d] *= stacks[d] > 1 ? 1 : 0;
  }
  Node node = contraction;
  node.primitive = std::move(apart);
  node.operands[i] = joined.operands[0];
  node.sizes = stacks;
  for (size_t d = 1; d < contraction.rank(); ++d) node.sizes.push_back(contraction.sizes[d]);
  return node;
}

}  // namespace

std::optional<Value> as_attention(Graph& graph, const Node& contraction) {
  if (contraction.product()->summed.size() != 1) return std::nullopt;
  for (size_t i = 0; i < 2; ++i) {
    const std::optional<Node> apart = with_stacks_apart(graph, contraction, i);
    if (const auto found = apart ? as_attention(graph, *apart) : std::nullopt)
      return reshape(*found, contraction.sizes);
  }
  const Matcher matcher(graph);
  const Dims loops = loops_of(contraction);
  const size_t keys = contraction.rank();
  for (size_t i = 0; i < 2; ++i) {
    const std::optional<Softmax> softmax = matcher.softmax(contraction.operands[i]);
    if (!softmax) continue;
    const prim::View& weights = contraction.product()->maps.at(i);
    const prim::View& values = contraction.product()->maps.at(1 - i);
    const Node& scores = graph[softmax->scores];
    const DimSet own = moving_loops(values, loops) & ~moving_loops(weights, loops);
    const auto follows_keys = [&](const Dims& steps) { return steps[keys] != 0; };
    int budget = kLongestScoreChain;
    if (Matcher::walk_of(weights, softmax->dim) != keys ||
        scores.sizes[softmax->dim] != loops[keys] ||
        std::ranges::count_if(weights.steps, follows_keys) != 1 || !std::has_single_bit(own) ||
        loops[std::countr_zero(own)] > kWidestValue ||
        !matcher.comes_from_contraction(softmax->scores, scores.count(), budget))
      continue;

    prim::Attention attention{{{loops[keys]}, {weights, values}}, softmax->zeroes_masked_rows, -1};
    NodeId source = softmax->scores;
    const std::optional<size_t> queries = matcher.causal_dim(*softmax);
    if (const auto loop = queries ? Matcher::walk_of(weights, *queries) : std::nullopt) {
      attention.causal_dim = static_cast<int>(*loop);
      source = scores.operands[1];
    }
    return graph.add({std::move(attention),
                      contraction.dtype,
                      contraction.sizes,
                      {source, contraction.operands[1 - i]},
                      contraction.origin});
  }
  return std::nullopt;
}

std::set<int> attention_with_shared_scores(const Graph& graph) {
  std::vector<bool> is_normalized(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* reduce = graph[id].as<prim::Reduce>();
    if (reduce == nullptr || reduce->combine != Fn::FastMax) continue;
    const Node& scores = graph[graph[id].operands[0]];
    is_normalized[graph[id].operands[0]] = true;
    if (scores.primitive == Primitive(prim::Map{Fn::Select}))
      is_normalized[scores.operands[1]] = true;
  }
  std::set<int> origins;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].is<prim::Attention>() && is_normalized[graph[id].operands[0]])
      origins.insert(graph[id].origin);
  }
  return origins;
}

size_t value_dim(const Node& attention) {
  const Dims loops = loops_of(attention);
  const auto& [weights, values] = attention.product()->maps;
  return static_cast<size_t>(
      std::countr_zero(moving_loops(values, loops) & ~moving_loops(weights, loops)));
}

}  // namespace spotweld
