#include "spotweld/kernel/kernel.h"

#include <algorithm>
#include <limits>

#include "spotweld/ir/arithmetic.h"
#include "spotweld/support/error.h"
#include "spotweld/support/hash.h"

namespace spotweld {
namespace {

uint64_t hash_of(const ExprNode& node) {
  return Hasher()
      .add(node.kind, node.dtype, node.operands, node.fn, node.flag, node.id, node.value.bits(),
           node.index.hash(), node.bound)
      .value();
}

}  // namespace

SmallVector<AxisId, 8> members(AxisSet set) {
  SmallVector<AxisId, 8> axes;
  for (; set != 0; set &= set - 1) axes.push_back(std::countr_zero(set));
  return axes;
}

Expr Expr::constant_like(Scalar number) const { return kernel_->constant(number.to(dtype())); }

Expr Expr::apply(Fn fn, DType dtype, std::span<const Expr> operands) {
  ExprNode node{.kind = ExprKind::Apply, .dtype = dtype, .fn = fn};
  for (const Expr operand : operands) node.operands.push_back(operand.id());
  return operands[0].kernel().add(std::move(node));
}

Expr Kernel::add(ExprNode node) {
  if (const std::optional<Expr> folded = fold(node)) return *folded;

  node.axes = 0;
  node.depth = 0;
  const auto depend_on = [&](ExprId input) {
    node.axes |= (*this)[input].axes;
    node.depth = std::max(node.depth, (*this)[input].depth);
  };
  node.for_each_input(depend_on);
  if (node.kind == ExprKind::Axis) node.axes |= axis_set(node.id);
  // A ragged axis has meaning only inside the loops that its limit reads.
  for (const AxisId id : members(node.kind == ExprKind::Axis ? node.axes : node.bound)) {
    if (axis(id).limit != kNoExpr) depend_on(axis(id).limit);
  }
  if (node.kind == ExprKind::Reduce) node.axes &= ~node.bound;
  if (node.kind == ExprKind::Reduce || node.kind == ExprKind::Stage) ++node.depth;

  const uint64_t hash = hash_of(node);
  const auto known = nodes_.find(hash, [&](const ExprNode& old) { return old == node; });
  return {*this, known ? *known : nodes_.add(hash, std::move(node))};
}

std::optional<Expr> Kernel::fold(const ExprNode& node) {
  const auto is_constant = [&](ExprId id) { return (*this)[id].kind == ExprKind::Constant; };
  const auto is_true = [&](ExprId id) { return (*this)[id].value.as_bool(); };
  const auto& operands = node.operands;

  if (node.kind == ExprKind::Affine) {
    const Index& index = node.index;
    if (index.is_constant()) return constant(index.offset());
    if (index == Index::of(index.terms()[0].atom)) return Expr(*this, index.terms()[0].atom);
  }
  if (node.kind == ExprKind::InRange && is_constant(operands[0])) {
    const Range range = range_of(node.index);
    const int64_t size = (*this)[operands[0]].value.as_int();
    if (range.within(size) || range.outside(size)) return constant(range.within(size));
  }
  if (node.kind == ExprKind::Load && !operands.empty() && is_constant(operands[0])) {
    return is_true(operands[0]) ? load(node.id, node.dtype, node.index)
                                : constant(Scalar(0).to(node.dtype));
  }
  if (node.kind != ExprKind::Apply) return std::nullopt;

  // The interpreter rounds these differently, and a value must be the same for all its readers.
  if (!is_transcendental(node.fn) && std::ranges::all_of(operands, is_constant)) {
    std::vector<Scalar> values;
    values.reserve(operands.size());
    for (const ExprId id : operands) values.push_back((*this)[id].value);
    return constant(evaluate(node.fn, node.dtype, values));
  }
  if (node.fn == Fn::Select && (is_constant(operands[0]) || operands[1] == operands[2])) {
    return Expr(*this, operands[is_true(operands[0]) ? 1 : 2]);
  }
  if (node.dtype == DType::Bool && (node.fn == Fn::And || node.fn == Fn::Or)) {
    for (size_t i = 0; i < 2; ++i) {
      if (!is_constant(operands[i])) continue;
      const bool decides = is_true(operands[i]) == (node.fn == Fn::Or);
      return Expr(*this, operands[decides ? i : 1 - i]);
    }
  }
  return std::nullopt;
}

AxisId Kernel::add_axis(int64_t extent, ExprId limit, int64_t usual_steps) {
  const AxisId id = axis_count();
  if (id == kMaxAxes) fail(ErrorKind::Unsupported, "a kernel would need over {} loops", kMaxAxes);
  axes_.push_back({extent, kNoExpr, usual_steps});
  change_limit(id, limit);
  return id;
}

void Kernel::change_limit(AxisId id, ExprId limit) {
  Axis& axis = axes_[static_cast<size_t>(id)];
  axis.limit = limit;
  axis.variable = add({.kind = ExprKind::Axis, .dtype = DType::I64, .id = id}).id();
}

Expr Kernel::constant(Scalar value) {
  return add({.kind = ExprKind::Constant, .dtype = value.dtype(), .value = value});
}

Expr Kernel::parameter(int number, DType dtype) {
  return add({.kind = ExprKind::Parameter, .dtype = dtype, .id = number});
}

Expr Kernel::affine(const Index& index) {
  return add({.kind = ExprKind::Affine, .dtype = DType::I64, .index = index});
}

Expr Kernel::in_range(const Index& index, int64_t size) {
  // Half of the range, since masked-off lanes run a little past the end of an axis.
  constexpr int64_t kNarrow = std::numeric_limits<int32_t>::max() / 2;
  const Range range = range_of(index);
  const bool narrow = std::max({-range.low, range.high, size}) < kNarrow;
  const Expr bound = constant(Scalar(size).to(narrow ? DType::I32 : DType::I64));
  return add(
      {.kind = ExprKind::InRange, .dtype = DType::Bool, .operands = {bound.id()}, .index = index});
}

Expr Kernel::load(BufferId buffer, DType dtype, const Index& index, ExprId mask) {
  ExprNode node{.kind = ExprKind::Load, .dtype = dtype, .id = buffer, .index = index};
  if (mask != kNoExpr) node.operands.push_back(mask);
  return add(std::move(node));
}

Expr Kernel::reduce(Fn combine, Expr value, AxisSet over, ExprFlag flag) {
  if (over == 0) return value;
  return add({.kind = ExprKind::Reduce,
              .dtype = value.dtype(),
              .operands = {value.id()},
              .fn = combine,
              .flag = flag,
              .bound = over});
}

Expr Kernel::library(Fn fn, Expr where, Expr elsewhere, std::span<const Expr> operands) {
  ExprNode node{.kind = ExprKind::Library,
                .dtype = elsewhere.dtype(),
                .operands = {where.id(), elsewhere.id()},
                .fn = fn};
  for (const Expr operand : operands) node.operands.push_back(operand.id());
  return add(std::move(node));
}

void Kernel::store(BufferId buffer, AxisSet axes, const Index& index, Expr value) {
  effects.push_back({Effect::Kind::Store, buffer, axes, value.id(), index, kNoExpr, value.dtype()});
}

Index Kernel::index_of(ExprId id) const {
  const ExprNode& node = (*this)[id];
  if (node.kind == ExprKind::Constant) return node.value.as_int();
  return node.kind == ExprKind::Affine ? node.index : Index::of(id);
}

Range Kernel::range_of(const Index& index) const {
  return index.range([&](ExprId atom) {
    const ExprNode& node = (*this)[atom];
    return node.kind == ExprKind::Axis ? Range{0, axis(node.id).extent - 1} : Range::unknown();
  });
}

AxisSet Kernel::axes_of(const Index& index) const {
  AxisSet axes = 0;
  for (const Index::Term& term : index.terms()) axes |= (*this)[term.atom].axes;
  return axes;
}

double Kernel::volume(AxisSet set) const {
  double points = 1;
  for (; set != 0; set &= set - 1) {
    const Axis& each = axis(std::countr_zero(set));
    points *= static_cast<double>(each.usual_steps != 0 ? each.usual_steps : each.extent);
  }
  return points;
}

}  // namespace spotweld
