#include "spotweld/cpu/vector_axes.h"

#include <algorithm>
#include <cmath>

#include "spotweld/kernel/analysis.h"
#include "spotweld/kernel/staging.h"
#include "spotweld/support/table.h"

namespace spotweld::cpu {
namespace {

constexpr double kFoldCost = 16;
constexpr double kLoopCost = 4;
constexpr double kTileCost = 8;
// A store of a few lanes, on a processor without masks.
constexpr double kPartialStoreCost = 32;

class CostModel {
 public:
  CostModel(const Kernel& kernel, int lanes, int64_t table_elements, bool has_masks)
      : kernel_(kernel),
        live_(live_exprs(kernel)),
        rows_(row_axes(kernel)),
        lanes_(lanes),
        has_masks_(has_masks),
        table_elements_(static_cast<double>(table_elements)),
        reached_over_(kernel.size()) {
    for (const ExprId id : live_) {
      const ExprNode& node = kernel[id];
      if (node.kind == ExprKind::Reduce) has_reductions_ = true;
      for (const ExprId operand : node.operands) reached_over_[operand] |= node.axes | node.bound;
    }
  }

  /// The axes that cannot be vectors if `axis` is.
  AxisSet rivals_of(AxisId axis) const {
    if (has_axis(rows_, axis)) return ~AxisSet{0};
    AxisSet rivals = rows_;
    const auto meet = [&](AxisSet loops) { rivals |= has_axis(loops, axis) ? loops : 0; };
    for (const ExprId id : live_) meet(kernel_[id].axes | kernel_[id].bound);
    for (const Effect& effect : kernel_.effects) meet(effect.axes);
    return rivals;
  }

  double cost(AxisSet vectors) const {
    double total = 0;
    for (const ExprId id : live_) {
      const ExprNode& node = kernel_[id];
      total += steps(node.axes | node.bound, vectors) * cost_of(node);
      if (node.kind == ExprKind::Load) total += load_penalty(id, vectors);
      if ((node.bound & vectors) != 0) total += kernel_.volume(node.axes) * kFoldCost;
    }
    for (const Effect& effect : kernel_.effects) {
      total += steps(effect.axes, vectors) *
               (2 + 2 * stride_penalty(effect.index, effect.axes & vectors));
      if ((effect.axes & vectors) == 0) continue;
      const double extent = kernel_.volume(effect.axes & vectors);
      const bool is_partial = !has_masks_ && extent <= kShortStride && extent < lanes_;
      total +=
          kernel_.volume(effect.axes & ~vectors) * (is_partial ? kPartialStoreCost : kLoopCost);
    }
    return total;
  }

 private:
  /// The instructions that one operation takes over these axes.
  double steps(AxisSet axes, AxisSet vectors) const {
    return kernel_.volume(axes & ~vectors) * std::ceil(kernel_.volume(axes & vectors) / lanes_);
  }

  double stride_penalty(const Index& index, AxisSet vector) const {
    if (vector == 0) return 0;
    const int64_t stride =
        std::abs(stride_along(kernel_, index, std::countr_zero(vector)).value_or(lanes_));
    if (stride <= 1) return 0;
    return static_cast<double>(stride <= kShortStride ? 2 * stride : 3 * int64_t{lanes_});
  }

  double load_penalty(ExprId id, AxisSet vectors) const {
    const ExprNode& load = kernel_[id];
    const double penalty = stride_penalty(load.index, load.axes & vectors);
    if (penalty == 0) return 0;
    if (kernel_.volume(load.axes) <= table_elements_ &&
        kernel_.volume(rows_ & ~load.axes) >= kLeastReuse) {
      return penalty * steps(load.axes, vectors);
    }
    const bool can_tile =
        !has_reductions_ && std::ranges::any_of(members(rows_), [&](AxisId across) {
          return 2 * kernel_.axis(across).extent >= lanes_ &&
                 is_transposed(kernel_, load, across, std::countr_zero(vectors));
        });
    return (can_tile ? kTileCost : penalty) * steps(load.axes | reached_over_[id], vectors);
  }

  const Kernel& kernel_;
  std::vector<ExprId> live_;
  AxisSet rows_;
  int lanes_;
  bool has_masks_;
  double table_elements_;
  Table<AxisSet> reached_over_;  // The loops of a value's users.
  bool has_reductions_ = false;
};

}  // namespace

AxisSet serial_axes(const Kernel& kernel) {
  AxisSet serial = 0;
  for (const Effect& effect : kernel.effects) {
    if (effect.kind == Effect::Kind::Store) serial |= effect.axes & ~kernel.axes_of(effect.index);
  }
  return serial;
}

AxisSet choose_vector_axes(const Kernel& kernel, int lanes, int64_t table_elements,
                           bool has_masks) {
  const CostModel model(kernel, lanes, table_elements, has_masks);
  std::vector<AxisId> candidates = memory_order(kernel);
  std::ranges::reverse(candidates);
  AxisSet barred = serial_axes(kernel);
  for (const AxisId axis : candidates) {
    if (kernel.axis(axis).limit != kNoExpr) barred |= kernel[kernel.axis(axis).limit].axes;
  }
  // Segments are short, and a vector of lookups takes as long as so many single ones.
  for (const AxisId axis : members(segment_axes(kernel))) {
    const auto looks_up = [&](const Access& access) {
      return !stride_along(kernel, access.index, axis);
    };
    if (std::ranges::any_of(accesses(kernel), looks_up)) barred |= axis_set(axis);
  }
  AxisSet chosen = 0;
  while (true) {
    std::erase_if(candidates, [&](AxisId axis) { return has_axis(barred, axis); });
    if (candidates.empty()) return chosen;
    // The innermost axis is favoured, so that small kernels of all sizes share one piece of code.
    const AxisId innermost = candidates.front();
    const auto cost_with = [&](AxisId axis) {
      const double cost = model.cost(chosen | axis_set(axis));
      return axis == innermost ? 0.8 * cost - 500 : cost;
    };
    const AxisId best = *std::ranges::min_element(candidates, {}, cost_with);
    chosen |= axis_set(best);
    barred |= model.rivals_of(best) | chosen;
  }
}

}  // namespace spotweld::cpu
