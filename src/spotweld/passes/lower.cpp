#include "spotweld/passes/lower.h"

#include <algorithm>
#include <unordered_map>

#include "spotweld/ir/arithmetic.h"
#include "spotweld/kernel/rewrite.h"

namespace spotweld {
namespace {

Index address_of(const Placement& placement, const Position& position) {
  Index address = placement.offset;
  for (size_t d = 0; d < position.size(); ++d) address.add(position[d], placement.strides[d]);
  return address;
}

class KernelBuilder {
 public:
  KernelBuilder(const Graph& graph, const Group& group)
      : graph_(graph),
        group_(group),
        space_(group.space),
        values_(group.uses.count()),
        axes_(space_.axis_count(), -1) {
    for (AxisId axis = 0; axis < space_.axis_count(); ++axis) {
      if (space_.normalize(axis_set(axis)) != (axis_set(axis) & ~space_.segment_axes())) continue;
      axes_[axis] = kernel_.add_axis(space_.atom(space_.atom_of(axis)).range.high + 1);
    }
  }

  Kernel run(const Table<int>& failure_of) {
    for (const Sink& sink : group_.sinks) {
      const Use& use = group_.uses[sink.use];
      const Expr value = value_of(sink.target ? use.operands[0] : sink.use);
      const AxisSet axes = lower_axes(space_.axes_of(use.position));
      if (sink.target) {
        kernel_.effects.push_back({Effect::Kind::Add, sink.placement->buffer, axes, value.id(),
                                   address(*sink.placement, *sink.target), kNoExpr, value.dtype()});
        if (const auto* update = graph_[use.node].as<prim::Update>()) {
          kernel_.effects.back().replaces = !update->combine;
          kernel_.effects.back().combine = update->combine.value_or(Fn::Add);
        }
        kernel_.effects.back().reach =
            space_.range_of(space_.normalize(address_of(*sink.placement, *sink.target)));
      } else if (sink.placement) {
        kernel_.store(sink.placement->buffer, axes,
                      lower(address_of(*sink.placement, use.position)), value);
      } else {
        const Expr ok = value_of(use.operands[1]);
        kernel_.effects.push_back(
            {Effect::Kind::Check, failure_of[use.node], axes, value.id(), {}, ok.id()});
      }
    }
    widen_checks();
    merge_axes(kernel_);
    return canonical(kernel_);
  }

 private:
  /// A check on fewer axes than the stores must not pull its axes to the outside of the loop nest.
  /// It can be repeated along the others instead, and is still tested where its axes are known.
  void widen_checks() {
    AxisSet stored = ~AxisSet{0};
    for (const Effect& effect : kernel_.effects) {
      if (effect.writes()) stored &= effect.axes;
    }
    for (Effect& effect : kernel_.effects) {
      if (effect.kind == Effect::Kind::Check && stored != ~AxisSet{0}) effect.axes |= stored;
    }
  }

  // The recursion is as deep as one group, whose size is bounded.
  Expr value_of(UseId id) {
    if (!values_[id]) {
      const Use& use = group_.uses[id];
      values_[id] = use.loaded_from
                        ? load(use, *use.loaded_from)
                        : std::visit([&](const auto& primitive) { return lower(primitive, use); },
                                     graph_[use.node].primitive);
    }
    return *values_[id];
  }

  Expr lower(const prim::Input& input, const Use& use) {
    return load(use, {input.argument, input.strides, input.offset});
  }

  Expr lower(const prim::Constant& constant, const Use& /*use*/) {
    return kernel_.constant(constant.value);
  }

  Expr lower(const prim::Iota& /*iota*/, const Use& use) {
    return kernel_.affine(lower(use.position[0]));
  }

  Expr lower(const prim::Map& map, const Use& use) {
    std::vector<Expr> operands;
    operands.reserve(use.operands.size());
    for (const UseId operand : use.operands) operands.push_back(value_of(operand));
    return Expr::apply(map.fn, graph_[use.node].dtype, operands);
  }

  Expr lower(const prim::Reduce& reduce, const Use& use) {
    const Node& node = graph_[use.node];
    const bool is_one_op = node.origin >= 0 && node.origin == graph_[node.operands[0]].origin;
    return kernel_.reduce(reduce.combine, value_of(use.operands[0]), lower_axes(use.reduced_over),
                          is_one_op ? ExprFlag::OwnTerms : ExprFlag::None);
  }

  Expr lower(const prim::SegmentReduce& reduce, const Use& use) {
    lower(Index::of(space_.atom_of(std::countr_zero(use.reduced_over)) + 1));  // Makes the axis.
    const Expr term = value_of(use.operands[0]);
    return kernel_.add({.kind = ExprKind::Reduce,
                        .dtype = term.dtype(),
                        .operands = {term.id(), value_of(use.operands[3]).id()},
                        .fn = reduce.combine,
                        .bound = lower_axes(use.reduced_over)});
  }

  /// The factor that tiles pack comes second.
  Expr lower(const prim::Contract& /*contract*/, const Use& use) {
    const Expr rows = value_of(use.operands[0]);
    return kernel_.reduce(Fn::Add, rows * value_of(use.operands[1]), lower_axes(use.reduced_over),
                          ExprFlag::Contraction);
  }

  Expr lower(const prim::Attention& attention, const Use& use) {
    const AxisSet keys = lower_axes(use.reduced_over);
    Expr score = value_of(use.operands[0]);
    Index visible = attention.product.summed[0];
    if (attention.causal_dim >= 0) {
      const Index query = lower(use.position[static_cast<size_t>(attention.causal_dim)]);
      visible = query + 1;
      const Expr is_visible = kernel_.in_range(query - kernel_.along(std::countr_zero(keys)),
                                               kernel_.range_of(visible).high);
      score = select(is_visible, score, -std::numeric_limits<double>::infinity());
    }
    const Expr value = value_of(use.operands[1]);
    return kernel_.add({.kind = ExprKind::Reduce,
                        .dtype = score.dtype(),
                        .operands = {score.id(), value.id(), kernel_.affine(visible).id()},
                        .fn = Fn::Add,
                        .flag = ExprFlag::Attention,
                        .id = attention.zeroes_masked_rows ? 1 : 0,
                        .bound = keys});
  }

  Expr lower(const prim::Quantized& quantized, const Use& use) {
    const Node& node = graph_[use.node];
    const QuantizedBlocks blocks{static_cast<uint8_t>(quantized.bits),
                                 static_cast<uint8_t>(graph_[node.operands[0]].sizes[2] - 2),
                                 static_cast<uint16_t>(node.sizes.back())};
    const AxisSet summed = lower_axes(use.reduced_over);
    const Expr rows = value_of(use.operands[0]);
    return kernel_.add({.kind = ExprKind::Reduce,
                        .dtype = node.dtype,
                        .operands = {rows.id(), value_of(use.operands[1]).id()},
                        .fn = Fn::Add,
                        .flag = ExprFlag::Quantized,
                        .id = std::bit_cast<int>(blocks),
                        .bound = summed});
  }

  Expr lower(const prim::Concat& concat, const Use& use) {
    const auto dim = static_cast<size_t>(concat.dim);
    std::vector<UseId> pieces = use.operands;
    std::erase(pieces, kNoUse);
    if (pieces.empty()) return kernel_.constant(Scalar(0).to(graph_[use.node].dtype));
    // The first piece needs no test. In padding that is the fill, which the last piece repeats.
    const Expr first = value_of(pieces[0]);
    Expr value = first;
    for (const UseId id : std::span(pieces).subspan(1)) {
      const Use& piece = group_.uses[id];
      if (graph_[piece.node].is<prim::Constant>() && value_of(id).id() == first.id() &&
          graph_[group_.uses[pieces[0]].node].is<prim::Constant>()) {
        continue;
      }
      value = select(is_inside(piece, dim), value_of(id), value);
    }
    return value;
  }

  /// What a buffer holds before the scatter's own kernel adds to it.
  Expr lower(const prim::Scatter& /*scatter*/, const Use& use) {
    return kernel_.constant(Scalar(0).to(graph_[use.node].dtype));
  }

  /// View, Reshape, Gather and Check have done their work in their first operand's position, and an
  /// Update of a slice in its sink's placement.
  template <typename PassesThrough>
  Expr lower(const PassesThrough& /*primitive*/, const Use& use) {
    return value_of(use.operands[0]);
  }

  bool may_leave(const Use& use, size_t dim) const {
    return !space_.range_of(use.position[dim]).within(graph_[use.node].sizes[dim]);
  }

  Expr is_inside(const Use& use, size_t dim) {
    if (!may_leave(use, dim)) return kernel_.constant(true);
    return kernel_.in_range(lower(use.position[dim]), graph_[use.node].sizes[dim]);
  }

  /// No load leaves its tensor: it is masked along each dimension where the position could.
  Expr load(const Use& use, const Placement& placement) {
    Expr inside = kernel_.constant(true);
    for (size_t d = 0; d < use.position.size(); ++d) {
      if (placement.strides[d] != 0 && may_leave(use, d)) inside = inside & is_inside(use, d);
    }
    return kernel_.load(placement.buffer, graph_[use.node].dtype, address(placement, use.position),
                        inside.id());
  }

  /// The part that comes from data is summed in 32 bits if it fits: twice the lanes, and every
  /// processor can multiply them.
  Index address(const Placement& placement, const Position& position) {
    const Index whole = space_.normalize(address_of(placement, position));
    const Index loaded = (whole - whole.offset()).substitute([&](int id) {
      return space_.atom(id).kind == IndexSpace::Atom::Kind::Loaded ? Index::of(id) : Index();
    });
    const Range range = space_.range_of(loaded);
    if (loaded.is_constant() || range.high - range.low > Scalar::highest(DType::I32).as_int())
      return lower(whole);
    std::optional<Expr> offset;
    for (const Index::Term& term : loaded.terms()) {
      const Expr place = cast(clamped(space_.atom(term.atom)), DType::I32);
      const Expr part = term.coefficient == 1 ? place : place * term.coefficient;
      offset = offset ? *offset + part : part;
    }
    return lower(whole - loaded) + kernel_.index_of(offset->id());
  }

  /// A loaded position, as an i32 if it was made from one.
  Expr clamped(const IndexSpace::Atom& atom) {
    Expr position = value_of(atom.use);
    const ExprNode& node = kernel_[position.id()];
    if (node.kind == ExprKind::Apply && node.fn == Fn::Cast &&
        kernel_[node.operands[0]].dtype == DType::I32 &&
        atom.range.high <= Scalar::highest(DType::I32).as_int()) {
      position = {kernel_, node.operands[0]};
    }
    // A segment's loop only reads, and does little else, so it takes the cheapest way to stay
    // inside.
    if ((atom.axes & space_.segment_axes()) != 0 && position.dtype() == DType::I64)
      return select(kernel_.in_range(kernel_.index_of(position.id()), atom.range.high + 1),
                    position, 0);
    return fast_min(fast_max(position, 0), atom.range.high);
  }

  Index lower(const Index& index) {
    return space_.normalize(index).substitute([&](int id) {
      if (!atoms_.contains(id)) atoms_.emplace(id, lower(space_.atom(id)).id());
      return kernel_.index_of(atoms_.at(id));
    });
  }

  Expr lower(const IndexSpace::Atom& atom) {
    using Kind = IndexSpace::Atom::Kind;
    switch (atom.kind) {
      case Kind::Axis: return {kernel_, kernel_.axis(axes_[std::countr_zero(atom.axes)]).variable};
      case Kind::Loaded: return cast(clamped(atom), DType::I64);
      case Kind::Entry: return entry(atom);
      default: break;
    }
    // Narrow division is several times faster, and vectorises.
    const bool narrow = space_.range_of(atom.operand).high < Scalar::highest(DType::I32).as_int();
    const Expr operand =
        cast(kernel_.affine(lower(atom.operand)), narrow ? DType::I32 : DType::I64);
    const Expr quotient = operand / atom.divisor;
    return cast(atom.kind == Kind::Quotient ? quotient : operand - quotient * atom.divisor,
                DType::I64);
  }

  Expr entry(const IndexSpace::Atom& atom) {
    const int64_t size = atom.range.high + 1;
    const auto pointer = [&](UseId use) { return fast_min(fast_max(value_of(use), 0), size); };
    const Expr begin = pointer(atom.use);
    const Expr length = fast_max(pointer(atom.end_use) - begin, 0);
    // An entry's own axis is newer than any segment that it lies in.
    const auto own = static_cast<AxisId>(std::bit_width(atom.axes & space_.segment_axes()) - 1);
    axes_[own] =
        kernel_.add_axis(size, length.id(), static_cast<int64_t>(space_.volume(axis_set(own))));
    return kernel_.affine(kernel_.index_of(begin.id()) + kernel_.along(axes_[own]));
  }

  AxisSet lower_axes(AxisSet axes) const {
    AxisSet lowered = 0;
    for (const AxisId axis : members(space_.normalize(axes))) lowered |= axis_set(axes_[axis]);
    return lowered;
  }

  const Graph& graph_;
  const Group& group_;
  const IndexSpace& space_;
  Kernel kernel_;
  Table<std::optional<Expr>> values_;
  Table<AxisId> axes_;
  std::unordered_map<int, ExprId> atoms_;
};

}  // namespace

Kernel lower(const Graph& graph, const Group& group, const Table<int>& failure_of) {
  return KernelBuilder(graph, group).run(failure_of);
}

Kernel lower_copy(DType dtype, const Dims& sizes, const Placement& from, const Placement& to) {
  Kernel kernel;
  Position position;
  for (const int64_t size : sizes)
    position.push_back(size == 1 ? Index() : kernel.along(kernel.add_axis(size)));
  const Index source = address_of(from, position);
  kernel.store(to.buffer, kernel.axes_of(source), address_of(to, position),
               kernel.load(from.buffer, dtype, source));
  merge_axes(kernel);
  return canonical(kernel);
}

}  // namespace spotweld
