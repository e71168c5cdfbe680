#include "spotweld/kernel/rewrite.h"

#include <algorithm>
#include <utility>

#include "spotweld/ir/arithmetic.h"
#include "spotweld/kernel/analysis.h"
#include "spotweld/support/error.h"
#include "spotweld/support/table.h"

namespace spotweld {
namespace {

/// Points an expression or an effect at the replacements of its inputs, which are in `kernel`.
template <typename Replaced>
Index redirect(const Kernel& kernel, const Index& index, Replaced replaced) {
  return index.substitute([&](ExprId atom) { return kernel.index_of(replaced(atom)); });
}

template <typename Replaced>
ExprNode redirect(const Kernel& kernel, ExprNode node, Replaced replaced) {
  for (ExprId& operand : node.operands) operand = replaced(operand);
  node.index = redirect(kernel, node.index, replaced);
  return node;
}

template <typename Replaced>
Effect redirect(const Kernel& kernel, Effect effect, Replaced replaced) {
  effect.value = replaced(effect.value);
  if (effect.ok != kNoExpr) effect.ok = replaced(effect.ok);
  effect.index = redirect(kernel, effect.index, replaced);
  return effect;
}

/// Puts `replacement` in place of `axes`, with `position` as the value of the last of them and 0
/// as that of the others.
void replace_axes(Kernel& kernel, const std::vector<AxisId>& axes, AxisSet replacement,
                  const Index& position) {
  AxisSet old = 0;
  for (const AxisId axis : axes) old |= axis_set(axis);
  const auto update = [&](AxisSet& set) {
    if ((set & old) != 0) set = (set & ~old) | replacement;
  };
  rewrite(kernel, [&](ExprId /*id*/, ExprNode node) {
    if (node.kind == ExprKind::Axis && has_axis(old, node.id)) {
      return kernel.affine(node.id == axes.back() ? position : Index(0));
    }
    update(node.bound);
    return kernel.add(std::move(node));
  });
  for (Effect& effect : kernel.effects) update(effect.axes);
}

bool walked_as_one(const Kernel& kernel, const std::vector<ExprId>& live, AxisId outer,
                   AxisId inner) {
  const ExprId outer_variable = kernel.axis(outer).variable;
  const ExprId inner_variable = kernel.axis(inner).variable;
  const auto agrees = [&](const Index& index, AxisSet loops) {
    return has_axis(loops, outer) == has_axis(loops, inner) &&
           index.coefficient_of(outer_variable) ==
               index.coefficient_of(inner_variable) * kernel.axis(inner).extent;
  };
  const auto is_either = [&](ExprId id) { return id == outer_variable || id == inner_variable; };
  return std::ranges::all_of(kernel.effects,
                             [&](const Effect& effect) {
                               return agrees(effect.index, effect.axes) && !is_either(effect.value);
                             }) &&
         std::ranges::all_of(live, [&](ExprId id) {
           const ExprNode& node = kernel[id];
           return agrees(node.index, node.bound) && std::ranges::none_of(node.operands, is_either);
         });
}

bool merge_one_pair(Kernel& kernel) {
  const std::vector<ExprId> live = live_exprs(kernel);
  const auto axes = members(used_axes(kernel) & ~segment_axes(kernel));
  for (const AxisId outer : axes) {
    for (const AxisId inner : axes) {
      if (outer == inner || !walked_as_one(kernel, live, outer, inner)) continue;
      const AxisId both = kernel.add_axis(kernel.axis(outer).extent * kernel.axis(inner).extent);
      replace_axes(kernel, {outer, inner}, axis_set(both), kernel.along(both));
      return true;
    }
  }
  return false;
}

Table<AxisId> copy_in_order(const Kernel& source, const std::vector<ExprId>& order, Kernel& copy,
                            const Rule& rule) {
  Table<ExprId> replacement(source.size());
  Table<AxisId> new_axis(source.axis_count(), -1);
  const auto replaced = [&](ExprId id) { return id == kNoExpr ? kNoExpr : replacement[id]; };
  const auto renumber = [&](AxisSet& set) {
    for (const AxisId axis : members(std::exchange(set, 0))) set |= axis_set(new_axis[axis]);
  };
  for (const ExprId id : order) {
    ExprNode node = redirect(copy, source[id], replaced);
    if (node.kind == ExprKind::Axis) {
      const Axis& axis = source.axis(node.id);
      new_axis[node.id] = copy.add_axis(axis.extent, replaced(axis.limit), axis.usual_steps);
      replacement[id] = copy.axis(new_axis[node.id]).variable;
    } else {
      renumber(node.bound);
      replacement[id] = rule(id, std::move(node)).id();
    }
  }
  for (const Effect& effect : source.effects) {
    copy.effects.push_back(redirect(copy, effect, replaced));
    renumber(copy.effects.back().axes);
  }
  return new_axis;
}

/// The live expressions, inputs first, as the effects come to need them.
struct Walk {
  explicit Walk(const Kernel& kernel) : kernel(kernel), seen(kernel.size()) {
    for (const Effect& effect : kernel.effects) {
      visit(effect.index, effect.axes);
      effect.for_each_input([&](ExprId input) { visit(input); });
    }
  }

  void visit(const Index& index, AxisSet loops) {
    SmallVector<Index::Term, 8> terms(index.terms().begin(), index.terms().end());
    std::ranges::sort(terms, {}, [](const Index::Term& term) {
      return std::pair(-std::abs(term.coefficient), term.atom);
    });
    for (const Index::Term& term : terms) visit(term.atom);
    for (const AxisId axis : members(loops)) visit(kernel.axis(axis).variable);
  }

  void visit(ExprId id) {
    if (id == kNoExpr || std::exchange(seen[id], 1) != 0) return;
    const ExprNode& node = kernel[id];
    if (node.kind == ExprKind::Axis) visit(kernel.axis(node.id).limit);
    for (const ExprId operand : node.operands) visit(operand);
    visit(node.index, node.bound);
    order.push_back(id);
  }

  const Kernel& kernel;
  Table<char> seen;
  std::vector<ExprId> order;
};

}  // namespace

void rewrite(Kernel& kernel, const Rule& rule) {
  Table<ExprId> replacement(kernel.size());
  const auto replaced = [&](ExprId id) { return replacement[id]; };
  for (const ExprId id : live_exprs(kernel)) {
    const ExprId limit =
        kernel[id].kind == ExprKind::Axis ? kernel.axis(kernel[id].id).limit : kNoExpr;
    if (limit != kNoExpr && kernel[replaced(limit)].axes != kernel[limit].axes)
      kernel.change_limit(kernel[id].id, replaced(limit));
    replacement[id] = rule(id, redirect(kernel, kernel[id], replaced)).id();
  }
  for (Effect& effect : kernel.effects) effect = redirect(kernel, effect, replaced);
}

Table<AxisId> copy_kernel(const Kernel& source, Kernel& copy, const Rule& rule) {
  return copy_in_order(source, live_exprs(source), copy, rule);
}

Kernel canonical(const Kernel& kernel) {
  Kernel copy;
  copy_in_order(kernel, Walk(kernel).order, copy,
                [&](ExprId /*id*/, ExprNode node) { return copy.add(std::move(node)); });
  return copy;
}

Kernel compact(const Kernel& kernel) {
  Kernel copy;
  copy_kernel(kernel, copy,
              [&](ExprId /*id*/, ExprNode node) { return copy.add(std::move(node)); });
  return copy;
}

void merge_axes(Kernel& kernel) {
  while (merge_one_pair(kernel)) {
    if (kernel.axis_count() > kMaxAxes / 2) kernel = compact(kernel);
  }
}

std::vector<AxisId> split_axis(Kernel& kernel, AxisId axis, const Dims& inner_extents) {
  const int64_t extent = kernel.axis(axis).extent;
  int64_t stride = element_count(inner_extents);
  std::vector<AxisId> nest{kernel.add_axis(ceil_div(extent, stride))};
  Index position = kernel.along(nest[0]) * stride;
  AxisSet all = axis_set(nest[0]);
  for (const int64_t inner : inner_extents) {
    stride /= inner;
    Expr steps_left = kernel.affine(Index(extent + stride - 1) - position);
    const auto power = static_cast<uint64_t>(stride);
    ensure(std::has_single_bit(power), "all but the first inner extent are powers of two");
    if (stride > 1) steps_left = steps_left >> std::countr_zero(power);
    nest.push_back(kernel.add_axis(inner, minimum(steps_left, inner).id()));
    position.add(kernel.along(nest.back()), stride);
    all |= axis_set(nest.back());
  }
  replace_axes(kernel, {axis}, all, position);
  return nest;
}

void unroll_axis(Kernel& kernel, AxisId axis) {
  const auto steps = static_cast<int>(kernel.axis(axis).extent);
  Table<Table<ExprId>> copies(kernel.size());
  const auto at_step = [&](int step) {
    return
        [&copies, step](ExprId id) { return copies[id][std::min(step, copies[id].count() - 1)]; };
  };
  for (const ExprId id : live_exprs(kernel)) {
    const ExprNode node = kernel[id];
    if (node.kind == ExprKind::Reduce && has_axis(node.bound, axis)) {
      const auto term = [&](int step) { return Expr(kernel, at_step(step)(node.operands[0])); };
      // A sum still starts from 0, which turns -0 into +0, and a fast maximum skips a first NaN.
      const bool starts_bare = node.fn == Fn::Mul || node.fn == Fn::Min || node.fn == Fn::Max;
      Expr total = starts_bare ? term(0) : kernel.constant(identity_of(node.fn, node.dtype));
      for (int step = starts_bare ? 1 : 0; step < steps; ++step)
        total = call(node.fn, total, term(step));
      copies[id].add(kernel.reduce(node.fn, total, node.bound & ~axis_set(axis)).id());
      continue;
    }
    for (int step = 0; step < (has_axis(node.axes, axis) ? steps : 1); ++step) {
      const bool is_variable = id == kernel.axis(axis).variable;
      copies[id].add(
          (is_variable ? kernel.constant(step) : kernel.add(redirect(kernel, node, at_step(step))))
              .id());
    }
  }
  for (const Effect& effect : std::exchange(kernel.effects, {})) {
    const bool differs = has_axis(effect.kind == Effect::Kind::Check
                                      ? kernel[effect.ok].axes | kernel[effect.value].axes
                                      : effect.axes,
                                  axis);
    for (int step = 0; step < (differs ? steps : 1); ++step) {
      kernel.effects.push_back(redirect(kernel, effect, at_step(step)));
      kernel.effects.back().axes &= ~axis_set(axis);
    }
  }
}

void unroll_halves(Kernel& kernel, AxisId axis) {
  const int64_t half = kernel.axis(axis).extent / 2;
  const AxisId outer = kernel.add_axis(2);
  const AxisId inner = kernel.add_axis(half);
  replace_axes(kernel, {axis}, axis_set(outer) | axis_set(inner),
               kernel.along(outer) * half + kernel.along(inner));
  unroll_axis(kernel, outer);
}

void unroll_by(Kernel& kernel, AxisId axis, int64_t factor) {
  if (kernel.axis(axis).extent == factor) return unroll_axis(kernel, axis);
  const AxisId outer = kernel.add_axis(kernel.axis(axis).extent / factor);
  const AxisId inner = kernel.add_axis(factor);
  replace_axes(kernel, {axis}, axis_set(outer) | axis_set(inner),
               kernel.along(outer) * factor + kernel.along(inner));
  unroll_axis(kernel, inner);
}

}  // namespace spotweld
