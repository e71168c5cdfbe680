#include "spotweld/passes/operand_positions.h"

namespace spotweld {
namespace {

class OperandRequests {
 public:
  OperandRequests(const Graph& graph, Group& group, UseId id, const RequestUse& request)
      : graph_(graph),
        group_(group),
        id_(id),
        node_(graph[group.uses[id].node]),
        position_(group.uses[id].position),
        request_(request) {}

  /// Leaves have no operands; Map and Check read theirs where they are.
  template <typename Pointwise>
  std::vector<UseId> operator()(const Pointwise& /*primitive*/) const {
    std::vector<UseId> uses;
    uses.reserve(node_.operands.size());
    for (const NodeId operand : node_.operands) uses.push_back(request_(operand, position_));
    return uses;
  }

  std::vector<UseId> operator()(const prim::Reduce& reduce) const {
    IndexSpace& space = group_.space;
    Position inner = position_;
    for (size_t d = 0; d < inner.size(); ++d) {
      if (contains(reduce.dims, d)) inner[d] = 0;
    }
    const AxisSet outer = space.axes_of(inner);
    for (size_t d = 0; d < inner.size(); ++d) {
      if (contains(reduce.dims, d))
        inner[d] = space.find_axis(source().sizes[d], space.axes_of(inner));
    }
    group_.uses[id_].reduced_over = space.axes_of(inner) & ~outer;
    if (group_.is_level(outer)) group_.add_level(space.axes_of(inner));
    return {request_(node_.operands[0], inner)};
  }

  std::vector<UseId> operator()(const prim::SegmentReduce& /*reduce*/) const {
    IndexSpace& space = group_.space;
    const UseId begin = request_(node_.operands[1], {position_[0]});
    const UseId end = request_(node_.operands[1], {position_[0] + 1});
    const int64_t entries = source().sizes[0];
    Position inner = position_;
    inner[0] = space.add_entry(begin, end, space.axes_of({position_[0]}), entries,
                               ceil_div(entries, node_.sizes[0]));
    if (space.visits_once({position_[0]}, {node_.sizes[0]}))
      group_.whole_segments.push_back(inner[0]);
    const AxisSet outer = space.axes_of(position_);
    group_.uses[id_].reduced_over = space.axes_of(inner) & ~outer;
    if (group_.is_level(outer)) group_.add_level(space.axes_of(inner));
    return {request_(node_.operands[0], inner), begin, end, request_(node_.operands[2], position_)};
  }

  std::vector<UseId> operator()(const prim::View& view) const {
    Position inner(view.starts.begin(), view.starts.end());
    for (size_t d = 0; d < inner.size(); ++d) {
      for (size_t k = 0; k < position_.size(); ++k) {
        if (view.steps[d][k] != 0) inner[d].add(position_[k], view.steps[d][k]);
      }
    }
    return {request_(node_.operands[0], inner)};
  }

  std::vector<UseId> operator()(const prim::Reshape& /*reshape*/) const {
    return {
        request_(node_.operands[0], group_.space.reshape(position_, node_.sizes, source().sizes))};
  }

  /// Each piece is asked for at positions outside it too. Its loads are masked there.
  std::vector<UseId> operator()(const prim::Concat& concat) const {
    const auto dim = static_cast<size_t>(concat.dim);
    std::vector<UseId> uses;
    Position inner = position_;
    for (const NodeId piece : node_.operands) {
      const int64_t size = graph_[piece].sizes[dim];
      uses.push_back(group_.space.range_of(inner[dim]).outside(size) ? kNoUse
                                                                     : request_(piece, inner));
      inner[dim].add(-size);
    }
    return uses;
  }

  std::vector<UseId> operator()(const prim::Gather& /*gather*/) const {
    std::vector<UseId> uses{kNoUse};
    const Position inner = locate(source().sizes, uses);
    uses[0] = request_(node_.operands[0], inner);
    return uses;
  }

  /// The element that the position operands name in a tensor of `sizes`. Appends their uses.
  Position locate(const Dims& sizes, std::vector<UseId>& uses) const {
    Position inner;
    for (size_t d = 0; d < sizes.size(); ++d) {
      const NodeId where = node_.operands[d + 1];
      if (const std::optional<Index> known = walk_of(where, sizes[d])) {
        uses.push_back(kNoUse);
        inner.push_back(*known);
      } else {
        uses.push_back(request_(where, position_));
        inner.push_back(group_.space.add_loaded(uses.back(), axes_read(where), sizes[d]));
      }
    }
    group_.add_lookup(position_, inner);
    return inner;
  }

 private:
  const Node& source() const { return graph_[node_.operands[0]]; }

  /// The value of a position operand, if it is affine and needs no clamping.
  std::optional<Index> walk_of(NodeId id, int64_t size) const {
    if (!is_affine(graph_, id)) return std::nullopt;
    const Index value = affine_value(graph_[id]);
    // Overlapping windows reach one element from several points, which a scatter's walk must not.
    if (!node_.is<prim::Gather>() && value.terms().size() > 1) return std::nullopt;
    return group_.space.range_of(value).within(size) ? std::optional(value) : std::nullopt;
  }

  Index affine_value(const Node& node) const {
    if (const auto* constant = node.as<prim::Constant>()) return constant->value.as_int();
    const auto* view = node.as<prim::View>();
    if (view == nullptr) return position_[0];
    Index value = view->starts[0];
    for (size_t k = 0; k < position_.size(); ++k) value.add(position_[k], view->steps[0][k]);
    return value;
  }

  /// The axes on which a position operand can depend.
  AxisSet axes_read(NodeId id) const {
    Position read = position_;
    for (size_t k = 0; k < read.size(); ++k) {
      if (!contains(varying_dims(graph_[id]), k)) read[k] = 0;
    }
    return group_.space.axes_of(read);
  }

  const Graph& graph_;
  Group& group_;
  UseId id_;
  const Node& node_;
  Position position_;
  const RequestUse& request_;
};

}  // namespace

void request_operands(const Graph& graph, Group& group, UseId id, const RequestUse& request) {
  const Node& node = graph[group.uses[id].node];
  std::vector<UseId> operands =
      std::visit(OperandRequests(graph, group, id, request), node.primitive);
  group.uses[id].operands = std::move(operands);
  if (const auto* map = node.as<prim::Map>()) {
    group.operations += 1 + info(map->fn).cost / 4;
  } else if (!node.is<prim::View>() && !node.is<prim::Constant>()) {
    ++group.operations;
  }
}

Position request_scattered(const Graph& graph, Group& group, UseId id, const RequestUse& request) {
  const Node& node = graph[group.uses[id].node];
  std::vector<UseId> operands{request(node.operands[0], group.uses[id].position)};
  Position target = OperandRequests(graph, group, id, request).locate(node.sizes, operands);
  group.uses[id].operands = std::move(operands);
  ++group.operations;
  return target;
}

bool is_affine(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  return node.is<prim::Constant>() || node.is<prim::Iota>() ||
         (node.is<prim::View>() && graph[node.operands[0]].is<prim::Iota>());
}

}  // namespace spotweld
