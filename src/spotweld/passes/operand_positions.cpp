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
    Position inner;
    for (size_t d = 0; d < source().rank(); ++d) {
      const NodeId where = node_.operands[d + 1];
      const std::optional<Index> known = affine_value(where, position_);
      const int64_t size = source().sizes[d];
      if (known && group_.space.range_of(*known).within(size)) {
        uses.push_back(kNoUse);
        inner.push_back(*known);
      } else {
        uses.push_back(request_(where, position_));
        inner.push_back(group_.space.add_loaded(uses.back(), axes_read(where), size));
      }
    }
    uses[0] = request_(node_.operands[0], inner);
    return uses;
  }

 private:
  const Node& source() const { return graph_[node_.operands[0]]; }

  /// The value of a constant or a view of an iota: a gather along such a dimension is a plain walk.
  std::optional<Index> affine_value(NodeId id, const Position& position) const {
    const Node& node = graph_[id];
    if (const auto* constant = node.as<prim::Constant>()) return constant->value.as_int();
    if (node.is<prim::Iota>()) return position[0];
    const auto* view = node.as<prim::View>();
    if (view == nullptr || !graph_[node.operands[0]].is<prim::Iota>()) return std::nullopt;
    Index value = view->starts[0];
    for (size_t k = 0; k < position.size(); ++k) value.add(position[k], view->steps[0][k]);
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

}  // namespace spotweld
