#include "spotweld/kernel/analysis.h"

#include <algorithm>
#include <cmath>

#include "spotweld/support/table.h"

namespace spotweld {

namespace {

/// Users first. Schedules ask this dozens of times, so it allocates nothing for a usual kernel.
template <typename Visit>
void for_each_live(const Kernel& kernel, Visit visit) {
  SmallVector<bool, 256> live(static_cast<size_t>(kernel.size()));
  const auto mark = [&](ExprId id) { live[static_cast<size_t>(id)] = true; };
  const auto mark_axes = [&](AxisSet axes) {
    for (; axes != 0; axes &= axes - 1) mark(kernel.axis(std::countr_zero(axes)).variable);
  };
  for (const Effect& effect : kernel.effects) {
    effect.for_each_input(mark);
    mark_axes(effect.axes);
  }
  for (ExprId id = kernel.size(); id-- > 0;) {
    if (!live[static_cast<size_t>(id)]) continue;
    const ExprNode& node = kernel[id];
    visit(id, node);
    node.for_each_input(mark);
    mark_axes(node.bound);
    if (node.kind == ExprKind::Axis && kernel.axis(node.id).limit != kNoExpr) {
      mark(kernel.axis(node.id).limit);
    }
  }
}

}  // namespace

std::vector<ExprId> live_exprs(const Kernel& kernel) {
  std::vector<ExprId> ids;
  ids.reserve(static_cast<size_t>(kernel.size()));
  for_each_live(kernel, [&](ExprId id, const ExprNode& /*node*/) { ids.push_back(id); });
  std::ranges::reverse(ids);
  return ids;
}

std::vector<ExprId> live_exprs(const Kernel& kernel, ExprKind kind) {
  SmallVector<ExprId, 16> ids;
  for_each_live(kernel, [&](ExprId id, const ExprNode& node) {
    if (node.kind == kind) ids.push_back(id);
  });
  return {ids.rbegin(), ids.rend()};
}

AxisSet used_axes(const Kernel& kernel) {
  AxisSet axes = 0;
  for_each_live(kernel, [&](ExprId /*id*/, const ExprNode& node) {
    if (node.kind == ExprKind::Axis) axes |= axis_set(node.id);
  });
  return axes;
}

AxisSet row_axes(const Kernel& kernel) {
  AxisSet rows = ~AxisSet{0};
  for (const Effect& effect : kernel.effects) rows &= effect.axes;
  for (const ExprId id : live_exprs(kernel, ExprKind::Reduce)) {
    if (is_subset(kernel[id].axes, rows)) rows = kernel[id].axes;
  }
  return rows;
}

AxisSet segment_axes(const Kernel& kernel) {
  AxisSet axes = 0;
  for (AxisId axis = 0; axis < kernel.axis_count(); ++axis)
    axes |= kernel.axis(axis).usual_steps != 0 ? axis_set(axis) : 0;
  return axes == 0 ? 0 : axes & used_axes(kernel);
}

int64_t count_adds(const Kernel& kernel) {
  return std::ranges::count(kernel.effects, Effect::Kind::Add, &Effect::kind);
}

AxisSet colliding_axes(const Kernel& kernel) {
  AxisSet colliding = 0;
  for (const Effect& effect : kernel.effects) {
    if (effect.kind != Effect::Kind::Add) continue;
    for (const AxisId axis : members(effect.axes)) {
      if (effect.index.coefficient_of(kernel.axis(axis).variable) == 0) colliding |= axis_set(axis);
    }
  }
  return colliding;
}

bool revisits_rows(const Kernel& kernel) {
  const AxisSet rows = row_axes(kernel);
  Table<char> waits(kernel.size());
  for (const ExprId id : live_exprs(kernel)) {
    const ExprNode& node = kernel[id];
    node.for_each_input([&](ExprId input) { waits[id] = std::max(waits[id], waits[input]); });
    if (waits[id] != 0 && !is_subset(node.axes, rows)) return true;
    if (node.kind == ExprKind::Reduce && is_subset(node.axes, rows)) waits[id] = 1;
  }
  return std::ranges::any_of(kernel.effects, [&](const Effect& effect) {
    return effect.axes != rows && waits[effect.value] != 0;
  });
}

std::optional<int64_t> stride_along(const Kernel& kernel, const Index& index, AxisId axis) {
  int64_t stride = 0;
  for (const Index::Term& term : index.terms()) {
    const ExprNode& atom = kernel[term.atom];
    if (atom.kind == ExprKind::Axis) {
      if (atom.id == axis) stride = term.coefficient;
    } else if (has_axis(atom.axes, axis)) {
      return std::nullopt;
    }
  }
  return stride;
}

bool is_plain(const Kernel& kernel, AxisId axis) {
  for (AxisId other = 0; other < kernel.axis_count(); ++other) {
    const ExprId limit = kernel.axis(other).limit;
    if (limit != kNoExpr && (other == axis || has_axis(kernel[limit].axes, axis))) return false;
  }
  return true;
}

std::vector<Access> accesses(const Kernel& kernel) {
  const std::vector<ExprId> loads = live_exprs(kernel, ExprKind::Load);
  std::vector<Access> all;
  all.reserve(loads.size() + kernel.effects.size());
  for (const ExprId id : loads) {
    all.push_back({kernel[id].index, kernel[id].dtype, kernel[id].axes, id});
  }
  for (const Effect& effect : kernel.effects) {
    if (!effect.writes()) continue;
    all.push_back({effect.index, effect.dtype, kernel.axes_of(effect.index), kNoExpr});
  }
  return all;
}

std::vector<AxisId> memory_order(const Kernel& kernel) {
  const std::vector<Access> all = accesses(kernel);
  std::vector<AxisId> order = members(used_axes(kernel));
  Table<double> distance(kernel.axis_count());
  for (const AxisId axis : order) {
    // A mean of log strides. An axis that moves nothing goes outermost.
    double weights = 1e-3;
    double total = 64 * weights;
    for (const Access& access : all) {
      const int64_t stride = stride_along(kernel, access.index, axis).value_or(0);
      if (stride == 0) continue;
      const double bytes = kernel.volume(access.axes) * byte_size(access.dtype);
      const double weight = access.load == kNoExpr ? 1.5 * bytes : bytes;
      total += weight * std::log2(static_cast<double>(std::abs(stride)));
      weights += weight;
    }
    distance[axis] = total / weights;
    if (const ExprId limit = kernel.axis(axis).limit; limit != kNoExpr) {
      for (const AxisId outer : members(kernel[limit].axes)) {
        distance[axis] = std::min(distance[axis], distance[outer]);
      }
    }
  }
  std::ranges::stable_sort(order, std::greater(), [&](AxisId axis) { return distance[axis]; });
  return order;
}

ExprId exp_added_to_one(const Kernel& kernel, ExprId sum) {
  const auto applies = [&](ExprId id, Fn fn) {
    return kernel[id].kind == ExprKind::Apply && kernel[id].fn == fn;
  };
  if (!applies(sum, Fn::Add)) return kNoExpr;
  const auto& terms = kernel[sum].operands;
  for (size_t i = 0; i < 2; ++i) {
    const ExprNode& other = kernel[terms[1 - i]];
    if (applies(terms[i], Fn::Exp) && other.kind == ExprKind::Constant &&
        other.value.as_double() == 1)
      return terms[i];
  }
  return kNoExpr;
}

int cost_of(const ExprNode& node) {
  switch (node.kind) {
    case ExprKind::Constant:
    case ExprKind::Parameter:
    case ExprKind::Axis: return 0;
    case ExprKind::Apply:
    case ExprKind::Library:
      // Rounding to 16 bits takes several integer operations.
      return node.fn == Fn::Cast && is_half(node.dtype) ? 5 : info(node.fn).cost;
    case ExprKind::Reduce: return 1;
    default: return 2;
  }
}

}  // namespace spotweld
