#include "spotweld/passes/tiling.h"

#include <limits>
#include <map>
#include <set>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/contraction.h"
#include "spotweld/passes/attention.h"
#include "spotweld/passes/cropping.h"
#include "spotweld/passes/quantize.h"
#include "spotweld/passes/simplify.h"

namespace spotweld {
namespace {

constexpr double kImpossible = std::numeric_limits<double>::infinity();

// Moving one element, in multiply-adds.
constexpr double kCopy = 3;
constexpr double kTranspose = 5;
constexpr double kGather = 24;
constexpr double kTransposingPass = 24;

// Tiles whose multiply-adds each need a load of their own are this much slower.
constexpr double kOneVector = 1.7;
constexpr double kBothMove = 1.6;
/// The next op most likely wants the result's last dimension to be contiguous.
constexpr double kUnusualLayout = 1.3;

/// A smaller matrix is better unrolled inside a pointwise kernel.
constexpr int64_t kTinyMatrix = 32;
constexpr int kLongestEpilogue = 64;
constexpr int64_t kKeysPerTask = 128;

int64_t volume_of(DimSet which, const Dims& loops) {
  int64_t volume = 1;
  for (size_t k = 0; k < loops.size(); ++k) volume *= contains(which, k) ? loops[k] : 1;
  return volume;
}

/// The dimensions of the result along which each factor moves.
std::array<DimSet, 2> moving_dims(const Node& node) {
  const auto& [left, right] = node.product()->maps;
  return {moving_loops(left, node.sizes), moving_loops(right, node.sizes)};
}

bool can_be_tiled(const Node& node, const Limits& limits) {
  const auto [left, right] = moving_dims(node);
  return limits.tile_vector_bytes != 0 && is_float(node.dtype) && !node.product()->summed.empty() &&
         left != right;
}

bool is_tiny(const Node& node) {
  const Dims& summed = node.product()->summed;
  const auto [left, right] = moving_dims(node);
  const int64_t narrower =
      std::min(volume_of(left & ~right, node.sizes), volume_of(right & ~left, node.sizes));
  return summed.size() == 1 && summed[0] * narrower <= kTinyMatrix;
}

/// Whether it has so few queries that threads must share out its keys. Their scores are few too.
bool has_long_cache(const Node& node) {
  constexpr int64_t kFewQueries = 16;
  constexpr int64_t kEnoughTasks = 64;
  if (!node.is<prim::Attention>()) return false;
  const auto [queries, values] = moving_dims(node);
  return node.product()->summed[0] >= 4 * kKeysPerTask &&
         volume_of(queries & ~values, node.sizes) <= kFewQueries &&
         volume_of(queries & values, node.sizes) < kEnoughTasks;
}

/// Adds up chunks of a contraction's one summed loop, and then the rest. That is never short, so
/// that all lengths share their code.
Value split_sum(Graph& graph, const Node& node) {
  const prim::Contract& product = *node.product();
  const size_t rank = node.rank();
  const int64_t chunks = (product.summed[0] - kKeysPerTask / 2) / kKeysPerTask;
  std::array<Factor, 2> chunked;
  std::array<Factor, 2> rest;
  for (size_t i = 0; i < 2; ++i) {
    chunked.at(i) = rest.at(i) = {{graph, node.operands[i]}, product.maps.at(i)};
    for (size_t d = 0; d < product.maps.at(i).steps.size(); ++d) {
      Dims& steps = chunked.at(i).map.steps[d];
      rest.at(i).map.starts[d] += steps[rank] * chunks * kKeysPerTask;
      steps.insert(steps.begin(), steps[rank] * kKeysPerTask);
    }
  }
  Dims loops = loops_of(node);
  loops.back() -= chunks * kKeysPerTask;
  const Value last = contract(rest[0], rest[1], loops, rank);
  loops.back() = kKeysPerTask;
  loops.insert(loops.begin(), chunks);
  return reshape(sum(contract(chunked[0], chunked[1], loops, rank + 1), dim_set(0)), node.sizes) +
         last;
}

bool is_elementwise(const Graph& graph, const Node& node) {
  if (const auto* map = node.as<prim::Map>()) return map->fn != Fn::Random;
  return (node.is<prim::View>() || node.is<prim::Reshape>()) &&
         node.count() == graph[node.operands[0]].count();
}

}  // namespace

Graph choose_contractions(const Graph& graph, const Limits& limits, bool finds_attention) {
  std::set<int> spelled_out;  // By origin.
  const auto choose = [&](const Graph& source) {
    bool has_reductions = false;
    Graph simple = simplify(source, [&](Graph& into, const Node& node) -> std::optional<Value> {
      if (finds_attention && can_be_tiled(node, limits) && !spelled_out.contains(node.origin)) {
        if (const std::optional<Value> attention = as_attention(into, node)) {
          if (!has_long_cache(attention->node())) return attention;
          has_reductions = true;
          return split_sum(into, node);
        }
      }
      if (can_be_tiled(node, limits) && !is_tiny(node)) return std::nullopt;
      has_reductions = true;
      const std::optional<Value> bytes = as_byte_product(into, node, limits);
      return bytes ? *bytes : as_reduction(into, node);
    });
    return has_reductions ? simplify(simple) : std::move(simple);
  };
  Graph chosen = choose(graph);
  spelled_out = attention_with_shared_scores(chosen);
  if (!spelled_out.empty()) chosen = choose(graph);
  const std::optional<Graph> cropped = crop_contractions(chosen);
  return cropped ? choose(*cropped) : std::move(chosen);
}

Tiling tiling_along(const Graph& graph, const Node& node, const Table<Traits>& traits,
                    const Limits& limits, size_t dim, int64_t run) {
  int64_t extent = std::min(run, node.sizes[dim]);
  if (node.is<prim::Quantized>()) return {dim, 1, dim + 1 == node.rank() ? 1 : kImpossible};
  if (node.is<prim::Attention>())
    return {dim, 1, dim == value_dim(node) && extent == node.sizes[dim] ? 1 : kImpossible};
  const Dims loops = loops_of(node);
  const std::array moving = moving_dims(node);
  const bool both_move = contains(moving[0] & moving[1], dim);
  const auto count = [&](size_t i) { return volume_of(moving.at(i), node.sizes); };
  const size_t packed = (both_move ? count(1) <= count(0) : contains(moving[1], dim)) ? 1 : 0;
  const auto strides_of = [&](size_t i) {
    const NodeId operand = node.operands[i];
    const Dims& like = traits[operand].strides;
    const Dims strides =
        graph[operand].is<prim::Input>() ? like : dense_strides_like(graph[operand].sizes, like);
    return seen_through({{}, strides}, node.product()->maps.at(i), loops).strides;
  };
  const auto is_deep = [&](const Dims& strides) {
    return std::find(strides.begin() + node.rank(), strides.end(), 1) != strides.end();
  };
  const Dims columns = strides_of(packed);
  const Dims rows = strides_of(1 - packed);

  // The dimensions before it may continue it in memory, as an image's rows do its columns.
  for (size_t d = dim; extent >= loops[dim] && d-- > 0 && !both_move;) {
    if (loops[d] > 1 &&
        (rows[d] != 0 || columns[d] != columns[dim] * extent || extent * loops[d] > run))
      break;
    extent *= loops[d];
  }
  const int64_t lanes = limits.tile_vector_bytes / byte_size(node.dtype);
  const auto reuse = static_cast<double>(node.count()) / static_cast<double>(count(packed));
  double cost = static_cast<double>(round_up(extent, lanes)) / static_cast<double>(extent);
  cost *= both_move ? kBothMove : extent <= lanes ? kOneVector : 1;
  const Layout terms{node.product()->summed, {columns.begin() + node.rank(), columns.end()}};
  const bool is_one_run =
      std::ranges::min(terms.strides) > 0 && terms.span() == element_count(terms.sizes);
  cost *= 1 + (columns[dim] == 1             ? kCopy
               : is_one_run                  ? kTranspose
               : std::abs(columns[dim]) <= 4 ? kGather / 2
                                             : kGather) /
                  reuse;
  if (both_move && rows[dim] != 1) {
    const auto& steps = node.product()->maps.at(1 - packed).steps;
    const auto moves = [&](const Dims& each) { return each[dim] != 0; };
    if (std::ranges::count_if(steps, moves) != 1 || (*std::ranges::find_if(steps, moves))[dim] != 1)
      return {dim, packed, kImpossible};
    cost += kTransposingPass / static_cast<double>(element_count(node.product()->summed));
  }
  // Dot products need no packing, and no full vectors of results.
  if (!both_move && loops.size() == node.rank() + 1 && is_deep(columns) && is_deep(rows))
    cost = std::min(cost, 1.2 + 4 * static_cast<double>(lanes) / static_cast<double>(loops.back()));
  return {dim, packed, cost};
}

Tiling best_tiling(const Graph& graph, const Node& node, const Table<Traits>& traits,
                   const Limits& limits) {
  std::optional<Tiling> best;
  double margin = 1;
  for (size_t dim = node.rank(); dim-- > 0;) {
    if (node.sizes[dim] == 1) continue;
    const Tiling next = tiling_along(graph, node, traits, limits, dim, node.count());
    if (best && next.cost * margin >= best->cost) continue;
    margin = best ? 1 : kUnusualLayout;
    best = next;
  }
  return best.value();
}

bool is_worth_keeping(const Tiling& tiling, const Tiling& best, const Node& node) {
  const auto terms = static_cast<double>(element_count(node.product()->summed));
  return tiling.cost <=
         best.cost * (tiling.dim == best.dim ? kOneVector : 1.05) + kTransposingPass / terms;
}

Table<Epilogue> find_epilogues(const Graph& graph) {
  Table<Epilogue> roles(graph.size());
  Table<NodeIds> users;
  for (NodeId start = 0; start < graph.size(); ++start) {
    if (graph[start].product() == nullptr) continue;
    for (NodeId id = users.count(); id < graph.size(); ++id) {
      users.add({});
      for (const NodeId operand : graph[id].operands) users[operand].push_back(id);
    }
    // All uses pass through a node if no earlier one still has a user to come.
    std::vector<NodeId> chain{start};
    std::set<NodeId> coming(users[start].begin(), users[start].end());
    size_t length = 1;
    while (!coming.empty() && chain.size() < kLongestEpilogue) {
      const NodeId id = coming.extract(coming.begin()).value();
      if (!is_elementwise(graph, graph[id])) break;
      chain.push_back(id);
      if (coming.empty() && graph[id].is<prim::Map>()) length = chain.size();
      coming.insert(users[id].begin(), users[id].end());
    }
    for (size_t i = 0; i < length; ++i)
      roles[chain[i]] =
          std::max(roles[chain[i]], i + 1 == length ? Epilogue::End : Epilogue::Inside);
  }
  return roles;
}

}  // namespace spotweld
