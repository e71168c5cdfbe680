#include "spotweld/passes/constants.h"

#include <map>
#include <numeric>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/contraction.h"
#include "spotweld/passes/quantize.h"
#include "spotweld/passes/simplify.h"
#include "spotweld/passes/tiling.h"

namespace spotweld {
namespace {

/// Fewer rows take dot products with a weight as it lies.
constexpr int64_t kFewRows = 8;
/// A larger value is kept only if it is no larger than what it is made from.
constexpr int64_t kSmallBytes = 1 << 16;

int64_t bytes_of(const Node& node) { return node.count() * byte_size(node.dtype); }

class Hoister {
 public:
  Hoister(const Graph& graph, std::span<const int> arguments, int first_argument,
          const Limits& limits, int bits)
      : graph_(graph),
        limits_(limits),
        bits_(bits),
        traits_(find_traits(graph, limits, Nesting::Free)),
        source_bytes_(graph.size(), kVaries),
        copies_(graph.size()),
        frozen_{graph.empty_copy(), {}},
        next_argument_(first_argument) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      const auto* input = node.as<prim::Input>();
      if (node.is<prim::Check>() ||
          (input != nullptr && !std::ranges::binary_search(arguments, input->argument)))
        continue;
      int64_t bytes =
          input != nullptr ? span_of(node.sizes, input->strides) * byte_size(node.dtype) : 0;
      for (const NodeId operand : node.operands)
        bytes = std::min(bytes, source_bytes_[operand]) == kVaries
                    ? kVaries
                    : std::max(bytes, source_bytes_[operand]);
      source_bytes_[id] = bytes;
    }
  }

  FrozenGraph run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!is_constant(id)) copies_[id] = copy(id);
    }
    for (Result result : graph_.results()) {
      result.node = value_of(result.node).id();
      frozen_.graph.add_result(std::move(result));
    }
    return std::move(frozen_);
  }

 private:
  static constexpr int64_t kVaries = -1;

  bool is_constant(NodeId id) const { return source_bytes_[id] != kVaries; }

  Value copy(NodeId id) {
    Node node = graph_[id];
    if (node.is<prim::Contract>()) {
      if (const std::optional<Value> rounded = with_quantized_weight(node)) return *rounded;
      if (const std::optional<Value> packed = with_packed_weight(node)) return *packed;
    }
    if (const NodeId blocks = node.is<prim::Quantized>() ? node.operands[1] : id;
        blocks != id && is_constant(blocks) && !copies_[blocks].is_defined())
      copies_[blocks] = hoist(blocks, std::identity());
    for (NodeId& operand : node.operands) operand = value_of(operand).id();
    frozen_.graph.resume_origin(node.origin);
    return frozen_.graph.add(std::move(node));
  }

  Value value_of(NodeId id) {
    if (copies_[id].is_defined()) return copies_[id];
    const Node& node = graph_[id];
    const bool computes =
        !node.operands.empty() && !node.is<prim::View>() && !node.is<prim::Reshape>();
    if (!computes || bytes_of(node) > std::max(kSmallBytes, source_bytes_[id]))
      return copies_[id] = copy(id);
    return copies_[id] = hoist(id, std::identity());
  }

  /// Makes a function of a constant node an argument.
  template <typename Arrange>
  Value hoist(NodeId id, Arrange arrange) {
    std::map<NodeId, NodeId> cone{{id, 0}};
    for (auto next = cone.rbegin(); next != cone.rend(); ++next) {
      for (const NodeId operand : graph_[next->first].operands) cone.emplace(operand, 0);
    }
    Graph& own = frozen_.constants.emplace_back();
    for (auto& [old, fresh] : cone) {
      Node node = graph_[old];
      node.origin = -1;
      for (NodeId& operand : node.operands) operand = cone.at(operand);
      fresh = own.add(std::move(node)).id();
    }
    const Value value = arrange(Value(own, cone.at(id)));
    own.output(value);
    frozen_.graph.resume_origin(-1);
    return frozen_.graph.input(next_argument_++, value.dtype(), Layout::contiguous(value.sizes()));
  }

  std::optional<Value> with_quantized_weight(const Node& node) {
    const size_t weight = is_constant(node.operands[1]) ? 1 : 0;
    if (bits_ == 0 || !is_constant(node.operands[weight]) || is_constant(node.operands[1 - weight]))
      return std::nullopt;
    const auto matrices = MatrixProduct::of(graph_, node, weight, bits_, limits_);
    if (!matrices) return std::nullopt;
    const Value rows = value_of(node.operands[1 - weight]);
    const Value columns =
        hoist(node.operands[weight], [&](Value x) { return matrices->pack_columns(x); });
    frozen_.graph.resume_origin(node.origin);
    return matrices->multiply(rows, columns);
  }

  /// The widest panel of whole vectors that divides the columns, or else all of them.
  int64_t panel_width(int64_t columns, DType dtype) const {
    const int64_t lanes = limits_.tile_vector_bytes / byte_size(dtype);
    for (int64_t vectors = limits_.tile_vectors; vectors > 1; --vectors) {
      if (columns % (vectors * lanes) == 0) return vectors * lanes;
    }
    return columns;
  }

  /// Lays a weight out as [other loops, panels, terms, the columns of a panel].
  std::optional<Value> with_packed_weight(const Node& node) {
    const auto [dim, packed, cost] = best_tiling(graph_, node, traits_, limits_);
    const NodeId weight = node.operands[packed];
    const auto& maps = node.product()->maps;
    Dims loops = loops_of(node);
    const DimSet moving = moving_loops(maps.at(packed), loops);
    const int64_t terms = element_count(node.product()->summed);
    int64_t columns = 1;
    for (size_t d = 0; d < node.rank(); ++d) columns *= contains(moving, d) ? loops[d] : 1;
    // A narrow weight stays narrow, and overlapping windows are not spread out.
    const auto* map = graph_[weight].as<prim::Map>();
    if (!is_constant(weight) || (map != nullptr && map->fn == Fn::Cast) ||
        columns * terms > graph_[weight].count() ||
        (node.count() <= kFewRows * columns && loops.size() == node.rank() + 1 &&
         traits_[weight].strides.back() == 1))
      return std::nullopt;

    const bool both_move = contains(moving_loops(maps.at(1 - packed), loops), dim);
    const int64_t width = both_move ? loops[dim] : panel_width(loops[dim], node.dtype);
    prim::View split{Dims(loops.size()), std::vector(loops.size(), Dims(loops.size() + 1))};
    for (size_t k = 0; k < loops.size(); ++k) split.steps[k][k < dim ? k : k + 1] = 1;
    split.steps[dim][dim] = width;
    loops.insert(loops.begin() + dim, loops[dim] / width);
    loops[dim + 1] = width;
    const auto map_of = [&](size_t i) { return compose(maps.at(i), split, loops.size()); };

    const size_t kept = node.rank() + 1;
    const DimSet own = moving_loops(map_of(packed), loops);
    Dims order;
    for (size_t k = 0; k < loops.size(); ++k) {
      if (k != dim + 1 && contains(own, k)) order.push_back(static_cast<int64_t>(k));
    }
    // The longest sum goes last, since the other factor is most likely contiguous along it.
    const auto summed = std::ranges::lower_bound(order, static_cast<int64_t>(kept));
    std::stable_sort(summed, order.end(),
                     [&](int64_t a, int64_t b) { return loops[a] < loops[b]; });
    order.push_back(static_cast<int64_t>(dim + 1));

    const Factor rows{value_of(node.operands[1 - packed]), map_of(1 - packed)};
    const Value panels =
        hoist(weight, [&](Value x) { return seen_along({x, map_of(packed)}, loops, order); });
    frozen_.graph.resume_origin(node.origin);
    return reshape(contract(rows, along_loops(panels, order, loops.size()), loops, kept),
                   node.sizes);
  }

  const Graph& graph_;
  const Limits& limits_;
  int bits_;
  Table<Traits> traits_;
  Table<int64_t>
      source_bytes_;  // By node: the size of the largest constant argument that it reads.
  Table<Value> copies_;
  FrozenGraph frozen_;
  int next_argument_;
};

}  // namespace

FrozenGraph hoist_constants(const Graph& graph, std::span<const int> constant_arguments,
                            int first_argument, const Limits& limits, int quantized_bits) {
  const Graph simple = choose_contractions(graph, limits, false);
  return Hoister(simple, constant_arguments, first_argument, limits, quantized_bits).run();
}

Node hoist_from_loop(Graph& graph, Node loop, const Limits& limits) {
  auto& primitive = std::get<prim::Loop>(loop.primitive);
  const NodeIds given = loop.operands;
  std::vector<int> whole(given.size() - 1 - primitive.stepped);
  std::iota(whole.begin(), whole.end(), primitive.stepped + 1);
  FrozenGraph frozen =
      hoist_constants(*primitive.body, whole, static_cast<int>(given.size()), limits);

  for (const int argument : whole)
    loop.operands[argument] = graph.constant(Scalar(0).to(graph[given[argument]].dtype)).id();
  for (NodeId id = 0; id < frozen.graph.size(); ++id) {
    const auto* input = frozen.graph[id].as<prim::Input>();
    if (input != nullptr && input->argument < std::ssize(given))
      loop.operands[input->argument] = given[input->argument];
  }
  for (const Graph& constant : frozen.constants) {
    Table<NodeId> copies(constant.size());
    for (NodeId id = 0; id < constant.size(); ++id) {
      Node node = constant[id];
      for (NodeId& operand : node.operands) operand = copies[operand];
      if (const auto* input = constant[id].as<prim::Input>()) {
        const Value memory(graph, given[input->argument]);
        node.primitive = prim::View{{input->offset}, {input->strides}};
        node.operands = {reshape(memory, {memory.count()}).id()};
      }
      copies[id] = graph.add(std::move(node)).id();
    }
    loop.operands.push_back(copies[constant.results()[0].node]);
  }
  primitive.body = std::make_shared<const Graph>(std::move(frozen.graph));
  return loop;
}

}  // namespace spotweld
