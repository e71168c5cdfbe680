#include "spotweld/passes/segments.h"

#include <algorithm>
#include <limits>
#include <map>

#include "spotweld/ir/builder.h"
#include "spotweld/kernel/index.h"
#include "spotweld/passes/operand_positions.h"
#include "spotweld/passes/simplify.h"
#include "spotweld/passes/traits.h"

namespace spotweld {
namespace {

// Sorting an entry costs about as much as adding so many channels of it.
constexpr int64_t kLeastChannels = 8;
// With fewer additions, threads are of no use.
constexpr int64_t kLeastAdditions = 1 << 18;

bool scatters(const Node& node) { return node.is<prim::Scatter>() || node.is<prim::Update>(); }

/// A scatter that looks up one dimension, and walks through all of each of the others.
struct RowScatter {
  size_t dim;         ///< Of the node.
  DimSet entry_dims;  ///< Of the values.
  Dims walks;         ///< For each other dimension of the node, that of the values, or else -1.
};

std::optional<RowScatter> as_row_scatter(const Graph& graph, const Node& node) {
  const Dims& sizes = graph[node.operands[0]].sizes;
  std::optional<size_t> looked_up;
  DimSet walked = 0;
  Dims walks(node.rank(), -1);
  for (size_t d = 0; d < node.rank(); ++d) {
    const Node& where = graph[node.operands[d + 1]];
    if (node.sizes[d] == 1) continue;
    if (!is_affine(graph, node.operands[d + 1])) {
      if (std::exchange(looked_up, d)) return std::nullopt;
      continue;
    }
    const DimSet along = varying_dims(where);
    if (!std::has_single_bit(along) || (along & walked) != 0) return std::nullopt;
    walks[d] = std::countr_zero(along);
    const auto* view = where.as<prim::View>();
    if (sizes[walks[d]] != node.sizes[d] ||
        (view != nullptr && (view->starts[0] != 0 || view->steps[0][walks[d]] != 1)))
      return std::nullopt;
    walked |= along;
  }
  if (!looked_up || (varying_dims(graph[node.operands[*looked_up + 1]]) & walked) != 0)
    return std::nullopt;
  return RowScatter{*looked_up, (dim_set(sizes.size()) - 1) & ~walked, walks};
}

/// Whether the values of an entry lie together. Otherwise reading entries out of order is slow.
bool has_compact_entries(const RowScatter& how, const Dims& sizes, const Dims& strides) {
  int64_t within = std::numeric_limits<int64_t>::max();
  int64_t between = within;
  for (size_t k = 0; k < sizes.size(); ++k) {
    int64_t& nearest = contains(how.entry_dims, k) ? between : within;
    if (sizes[k] > 1 && strides[k] != 0) nearest = std::min(nearest, std::abs(strides[k]));
  }
  return within <= between || within == std::numeric_limits<int64_t>::max();
}

/// Whether a condition only says that the numbers of segments lie where they always do.
bool always_holds(const Graph& graph, const Node& condition) {
  const auto* map = condition.as<prim::Map>();
  if (map == nullptr || condition.operands.size() != 2) return false;
  const Node& left = graph[condition.operands[0]];
  const Node& right = graph[condition.operands[1]];
  if (map->fn == Fn::And) return always_holds(graph, left) && always_holds(graph, right);
  const auto range_of = [&](const Node& seen) -> std::optional<Range> {
    const Node& x = seen.is<prim::View>() ? graph[seen.operands[0]] : seen;
    if (x.is<prim::SegmentIds>()) return Range{0, graph[x.operands[0]].count() - 2};
    if (!x.is<prim::Constant>() || x.dtype != DType::I64) return std::nullopt;
    const int64_t value = x.as<prim::Constant>()->value.as_int();
    return Range{value, value};
  };
  const std::optional<Range> a = range_of(left);
  const std::optional<Range> b = range_of(right);
  return a && b &&
         ((map->fn == Fn::Lt && a->high < b->low) || (map->fn == Fn::Le && a->high <= b->low));
}

/// The entries of each of a scatter's rows.
struct Segments {
  Value pointers;
  Value order;  ///< Undefined if they are in order.
};

std::optional<Segments> find_segments(Value keys, int64_t rows, const Node& scatter,
                                      bool may_sort) {
  Graph& graph = keys.graph();
  if (const Node& ids = keys.node();
      ids.is<prim::SegmentIds>() && graph[ids.operands[0]].count() == rows + 1) {
    return Segments{{graph, ids.operands[0]}, {}};
  }
  const int64_t entries = keys.count();
  const int64_t channels = scatter.count() / rows;
  if (!may_sort || entries < 2 * rows || channels < kLeastChannels ||
      entries * channels < kLeastAdditions)
    return std::nullopt;
  const Value sorted =
      graph.add({prim::CountingSort{}, DType::I64, {entries + rows + 1}, {keys.id()}});
  return Segments{slice(sorted, 0, entries, rows + 1), slice(sorted, 0, 0, entries)};
}

class SegmentWriter {
 public:
  SegmentWriter(Graph& graph, const Node& node, RowScatter how)
      : graph_(graph),
        node_(node),
        how_(std::move(how)),
        sizes_{node.sizes[how_.dim]},
        dims_{static_cast<int64_t>(how_.dim)} {
    const size_t rank = graph[node.operands[0]].rank();
    for (size_t k = 0; k < rank; ++k) {
      if (contains(how_.entry_dims, k)) order_.push_back(static_cast<int64_t>(k));
    }
    for (size_t d = 0; d < node.rank(); ++d) {
      if (how_.walks[d] < 0) continue;
      order_.push_back(how_.walks[d]);
      sizes_.push_back(node.sizes[d]);
      dims_.push_back(static_cast<int64_t>(d));
    }
  }

  /// `base` is what a Scatter is added to, if anything.
  std::optional<Value> run(Value base, bool may_sort) const {
    const Value values = by_entry(node_.operands[0]);
    const auto* update = node_.as<prim::Update>();
    const bool assigns = update != nullptr && !update->combine;
    const auto* constant = graph_[node_.operands[0]].as<prim::Constant>();
    const std::optional<Scalar> same = constant ? std::optional(constant->value) : std::nullopt;
    if (values.size(0) < 2 || (assigns && !same)) return std::nullopt;
    const std::optional<Segments> segments = find_segments(keys(), sizes_[0], node_, may_sort);
    if (!segments) return std::nullopt;

    if (update != nullptr) base = {graph_, node_.operands.back()};
    if (!base.is_defined()) base = graph_.constant(Scalar(0).to(node_.dtype), node_.sizes);
    const auto length = [&] {
      const auto pointers = [&](int64_t from) {
        return slice(segments->pointers, 0, from, sizes_[0]);
      };
      return as_result(reshape(pointers(1) - pointers(0), column(sizes_[0])));
    };
    if (assigns) return select(length() > 0, graph_.constant(*same), base);
    if (update == nullptr && same == Scalar(1).to(node_.dtype))
      return base + cast(length(), node_.dtype);
    const Fn combine = update != nullptr ? update->combine.value_or(Fn::Add) : Fn::Add;
    const NodeIds operands{in_order(values, segments->order).id(), segments->pointers.id(),
                           by_row(base).id()};
    return as_result(graph_.add({prim::SegmentReduce{combine}, node_.dtype, sizes_, operands}));
  }

 private:
  Dims column(int64_t length) const {
    Dims sizes(sizes_.size(), 1);
    sizes[0] = length;
    return sizes;
  }

  /// An operand as [entries, walked dimensions...].
  Value by_entry(NodeId id) const {
    Dims sizes = sizes_;
    sizes[0] = graph_[id].count() / (node_.count() / sizes_[0]);
    return reshape(permute({graph_, id}, order_), sizes);
  }

  /// The same node for all scatters with these positions, so that they share one sort.
  Value keys() const {
    Value where(graph_, node_.operands[how_.dim + 1]);
    if (const Node& seen = where.node(); seen.is<prim::View>()) {
      const Value source(graph_, seen.operands[0]);
      if (source.node().is<prim::SegmentIds>() && is_spread(seen, source.count())) return source;
    }
    for (size_t k = 0; k < where.rank(); ++k) {
      if (!contains(how_.entry_dims, k)) where = slice(where, k, 0, 1);
    }
    return reshape(where, {where.count()});
  }

  /// Whether a view shows a vector whole, along the entries.
  bool is_spread(const Node& view, int64_t length) const {
    const DimSet along = varying_dims(view);
    return std::has_single_bit(along) && view.count() / length == node_.count() / sizes_[0] &&
           view.sizes[std::countr_zero(along)] == length &&
           view.as<prim::View>()->steps[0][std::countr_zero(along)] == 1;
  }

  Value in_order(Value values, Value order) const {
    if (!order.is_defined()) return values;
    std::vector where{reshape(order, column(order.count()))};
    for (size_t d = 1; d < values.rank(); ++d)
      where.push_back(positions(graph_, values.sizes(), d));
    return gather(values, where);
  }

  /// Something of the node's shape, as [rows, walked dimensions...].
  Value by_row(Value x) const {
    prim::View map{Dims(x.rank()), std::vector(x.rank(), Dims(sizes_.size()))};
    for (size_t k = 0; k < dims_.size(); ++k) map.steps[dims_[k]][k] = 1;
    return view(x, sizes_, std::move(map));
  }

  /// The reverse, also of what broadcasts to that.
  Value as_result(Value x) const {
    prim::View map{Dims(x.rank()), std::vector(x.rank(), Dims(node_.rank()))};
    for (size_t k = 0; k < dims_.size(); ++k) map.steps[k][dims_[k]] = x.size(k) > 1 ? 1 : 0;
    return view(x, node_.sizes, std::move(map));
  }

  Graph& graph_;
  const Node& node_;
  RowScatter how_;
  Dims sizes_;  // Of the reduction.
  Dims dims_;   // For each of those, the node's dimension.
  Dims order_;  // The dimensions of the values, with those of the entries first.
};

}  // namespace

std::optional<Graph> reduce_by_segments(const Graph& graph, Limits limits) {
  bool has_ids = false;
  bool is_large = false;
  for (NodeId id = 0; id < graph.size(); ++id) {
    has_ids |= graph[id].is<prim::SegmentIds>();
    is_large |= scatters(graph[id]) && graph[graph[id].operands[0]].count() >= kLeastAdditions;
  }
  if (!has_ids && !is_large) return std::nullopt;

  bool has_changed = false;
  const Graph passed = rewrite(simplify_nodes(graph), [&](Graph& into, Node node) {
    // Pointers that go back and forth would have each row visit every entry.
    if (node.is<prim::SegmentIds>())
      node.operands[0] = scan({Fn::Max, 0}, {into, node.operands[0]}).id();
    const bool passes = node.is<prim::Check>() && always_holds(into, into[node.operands[1]]);
    has_changed |= passes;
    return passes ? Value(into, node.operands[0]) : into.add(std::move(node));
  });
  const Graph unchecked = simplify_nodes(passed);
  // A sum starts from what it is added to, so that it is rounded as eager's is.
  const Table<int> users = count_users(unchecked);
  limits.tile_vector_bytes = 0;  // Nothing has yet chosen which contractions can have tiles.
  const Table<Traits> traits = find_traits(unchecked, limits, Nesting::Free);
  std::map<NodeId, Node> copies;
  const Graph reduced = replace_nodes(unchecked, [&](Graph& into, NodeId id, Node node) {
    if (scatters(node)) copies.emplace(id, node);
    const NodeId term =
        node.primitive == Primitive(prim::Map{Fn::Add}) ? unchecked[id].operands[1] : id;
    const bool extends = term != id && unchecked[term].is<prim::Scatter>() && users[term] == 1;
    const Node& scatter = extends ? copies.at(term) : node;
    const auto how = scatters(scatter) ? as_row_scatter(into, scatter) : std::nullopt;
    const NodeId values = how ? unchecked[extends ? term : id].operands[0] : id;
    const bool may_sort =
        how && has_compact_entries(*how, unchecked[values].sizes, traits[values].strides);
    const Value base = extends ? Value(into, node.operands[0]) : Value();
    const auto result = how ? SegmentWriter(into, scatter, *how).run(base, may_sort) : std::nullopt;
    has_changed |= result.has_value();
    return result ? *result : into.add(std::move(node));
  });
  return has_changed ? std::optional(simplify_nodes(reduced)) : std::nullopt;
}

}  // namespace spotweld
