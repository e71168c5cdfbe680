#include "spotweld/kernel/staging.h"

#include <algorithm>
#include <utility>

#include "spotweld/kernel/analysis.h"
#include "spotweld/kernel/rewrite.h"

namespace spotweld {
namespace {

constexpr int kCostCap = 1000;
constexpr int kReloadCost = 2;
constexpr int kLeastTableCost = 8;
// A short row stays in the nearest cache, so even an addition is worth keeping.
constexpr double kShortRow = 4096;
constexpr int kLeastShortRowCost = 5;
constexpr double kLongRow = 131072;
constexpr int kLeastLongRowCost = 16;

/// A stage has one place in memory, so the loops that it lives in must not be run again inside it.
AxisSet rebound_axes(const Kernel& kernel) {
  AxisSet axes = 0;
  for (const ExprId id : live_exprs(kernel, ExprKind::Reduce)) axes |= kernel[id].bound;
  return axes;
}

/// Comparing a staged value with a constant again costs less than loading a mask.
bool tests_a_stage(const Kernel& kernel, const ExprNode& node) {
  if (node.kind != ExprKind::Apply || !is_comparison(node.fn)) return false;
  const ExprNode& left = kernel[node.operands[0]];
  const ExprNode& tested = left.fn == Fn::Bitcast ? kernel[left.operands[0]] : left;
  return tested.kind == ExprKind::Stage && kernel[node.operands[1]].kind == ExprKind::Constant;
}

}  // namespace

bool is_transposed(const Kernel& kernel, const ExprNode& load, AxisId across, AxisId along) {
  return load.kind == ExprKind::Load && load.operands.empty() &&
         stride_along(kernel, load.index, across) == 1 &&
         std::abs(stride_along(kernel, load.index, along).value_or(0)) > kShortStride;
}

Expr Stager::stage(Expr value, AxisSet over, ExprFlag flag) {
  if ((over & segment_axes(kernel_)) != 0) return value;
  // Where the rows are the vector's lanes, each slot holds a whole vector.
  const bool holds_vectors = (kernel_[value.id()].axes & ~over & vector_axes_) != 0;
  const int64_t slot = int64_t{byte_size(value.dtype())} * (holds_vectors ? width_ : 1);
  bytes_ = round_up(bytes_, std::max<int64_t>(slot, 64));
  Index index = bytes_ / slot;
  int64_t slots = 1;
  // Vectors are saved whole, so their lanes must be adjacent, even where another loop is inside.
  std::vector<AxisId> layout = order_;
  std::ranges::stable_partition(layout, [&](AxisId axis) { return !has_axis(vector_axes_, axis); });
  for (auto axis = layout.rbegin(); axis != layout.rend(); ++axis) {
    if (!has_axis(over, *axis)) continue;
    index.add(kernel_.along(*axis), slots);
    const int64_t extent = kernel_.axis(*axis).extent;
    // Room for whole vectors lets tails go unmasked. The extra one keeps the lines of a tile from
    // meeting in one cache set.
    slots *= has_axis(vector_axes_, *axis) ? round_up(extent, 64) + 16 : extent;
  }
  bytes_ += (slots + width_) * slot;
  return kernel_.add({.kind = ExprKind::Stage,
                      .dtype = value.dtype(),
                      .operands = {value.id()},
                      .flag = flag,
                      .index = index,
                      .bound = over});
}

int Stager::cost_in_vector(const ExprNode& node) const {
  if (node.kind == ExprKind::Load) {
    for (const AxisId axis : members(node.axes & vector_axes_)) {
      if (stride_along(kernel_, node.index, axis) != 1) return kLeastTableCost;
    }
  }
  return node.kind == ExprKind::Reduce ? kCostCap : cost_of(node);
}

void Stager::stage_rows() {
  if ((rebound_axes(kernel_) & rows_) != 0) return;
  const std::vector<ExprId> live = live_exprs(kernel_);
  // The values that a reduction's pass is the first to compute.
  Table<char> in_pass(kernel_.size());
  for (auto id = live.rbegin(); id != live.rend(); ++id) {
    const ExprNode& node = kernel_[*id];
    const bool is_pass = node.kind == ExprKind::Reduce && node.axes == rows_;
    if (!is_pass && in_pass[*id] == 0) continue;
    for (const ExprId operand : node.operands) {
      const ExprNode& input = kernel_[operand];
      if (is_pass ? input.axes == (rows_ | node.bound)
                  : input.axes == node.axes && input.depth == node.depth) {
        in_pass[operand] = 1;
      }
    }
  }

  const double lanes = (rows_ & vector_axes_) != 0 ? width_ : 1;
  Table<int> cost(kernel_.size());
  Table<ExprId> staged(kernel_.size(), kNoExpr);
  rewrite(kernel_, [&](ExprId id, ExprNode node) {
    const ExprNode& old = kernel_[id];
    int total = is_subset(old.axes, rows_) ? 0 : cost_in_vector(old);
    for (size_t i = 0; i < old.operands.size() && total > 0; ++i) {
      const ExprId input = old.operands[i];
      const AxisSet pass = kernel_[input].axes & ~rows_;
      const double size = kernel_.volume(pass) * lanes;
      const bool is_worth_it =
          size <= kLongRow &&
          cost[input] >= (size <= kShortRow ? kLeastShortRowCost : kLeastLongRowCost);
      if (in_pass[input] == 0 || old.bound != 0 || kernel_[input].depth == old.depth ||
          !is_worth_it) {
        total += cost[input];
        continue;
      }
      if (staged[input] == kNoExpr) staged[input] = stage({kernel_, node.operands[i]}, pass).id();
      node.operands[i] = staged[input];
      total += kReloadCost;
    }
    cost[id] = std::min(total, kCostCap);
    return kernel_.add(std::move(node));
  });
}

AxisSet Stager::table_axes(AxisSet axes, double least_reuse) const {
  AxisSet table = 0;
  double skipped = 1;
  double reuse = 1;
  for (const AxisId axis : order_) {
    if (!has_axis(axes, axis)) {
      if (has_axis(rows_, axis)) skipped *= static_cast<double>(kernel_.axis(axis).extent);
    } else if (skipped > 1) {
      table |= axis_set(axis);
      reuse = skipped;
    }
  }
  return reuse >= least_reuse ? table : 0;
}

void Stager::stage_tables(int64_t most_elements, double least_reuse) {
  const AxisSet rebound = rebound_axes(kernel_);
  stage_ahead(ExprFlag::None, [&](AxisSet all) {
    const AxisSet axes = table_axes(all, least_reuse);
    const bool fits =
        kernel_.volume(axes) <= static_cast<double>(most_elements) && (all & ~axes & rebound) == 0;
    return fits ? axes : 0;
  });
}

void Stager::stage_points(AxisId points) {
  const AxisSet lanes = std::exchange(vector_axes_, vector_axes_ | axis_set(points));
  stage_ahead(ExprFlag::Lanes,
              [&](AxisSet all) { return (all & lanes) == 0 ? all & axis_set(points) : 0; });
}

void Stager::stage_ahead(ExprFlag flag, const std::function<AxisSet(AxisSet)>& table_of) {
  Table<AxisSet> table(kernel_.size());
  Table<int> cost(kernel_.size());
  Table<char> is_last(kernel_.size());  // Whether something outside a table reads it.
  for (const ExprId id : live_exprs(kernel_)) {
    const ExprNode& node = kernel_[id];
    table[id] = table_of(node.axes);
    if (table[id] != 0) cost[id] = cost_in_vector(node);
    node.for_each_input([&](ExprId input) {
      if (table[id] == 0) is_last[input] = 1;
      if (table[id] != 0) cost[id] = std::min(cost[id] + cost[input], kCostCap);
    });
  }
  for (const Effect& effect : kernel_.effects)
    effect.for_each_input([&](ExprId input) { is_last[input] = 1; });
  if (std::ranges::max(cost) < kLeastTableCost) return;

  rewrite(kernel_, [&](ExprId id, ExprNode node) {
    const bool is_worth_it = is_last[id] != 0 && cost[id] >= kLeastTableCost &&
                             node.kind != ExprKind::Affine && !tests_a_stage(kernel_, node);
    const Expr value = kernel_.add(std::move(node));
    return is_worth_it ? stage(value, table[id], flag) : value;
  });
}

void Stager::stage_tiles(AxisId across, AxisId along) {
  rewrite(kernel_, [&](ExprId /*id*/, ExprNode node) {
    const bool is_tile = is_transposed(kernel_, node, across, along);
    const Expr value = kernel_.add(std::move(node));
    return is_tile ? stage(value, axis_set(across) | axis_set(along), ExprFlag::Tile) : value;
  });
}

}  // namespace spotweld
