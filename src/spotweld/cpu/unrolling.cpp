#include "spotweld/cpu/unrolling.h"

#include <algorithm>

#include "spotweld/kernel/analysis.h"
#include "spotweld/kernel/rewrite.h"
#include "spotweld/kernel/staging.h"

namespace spotweld::cpu {
namespace {

// Each length needs code of its own, which fewer rows would not repay.
constexpr int64_t kLeastNarrowRows = 16384;
// A longer body would spend its time on spills, and take too long to compile.
constexpr int64_t kMostNarrowWork = 1200;

}  // namespace

int64_t separate_halves(Kernel& kernel, int lanes) {
  const std::vector<ExprId> tests = live_exprs(kernel, ExprKind::InRange);
  if (tests.empty() || !std::has_single_bit(kernel[tests[0]].axes)) return 0;
  const AxisId axis = std::countr_zero(kernel[tests[0]].axes);
  const int64_t half = kernel.axis(axis).extent / 2;
  const auto picks_a_half = [&](ExprId id) {
    const ExprNode& test = kernel[id];
    return kernel[test.operands[0]].value.as_int() == half &&
           (test.index == kernel.along(axis) || test.index + half == kernel.along(axis));
  };
  if (kernel.axis(axis).extent % (int64_t{2} * lanes) != 0 ||
      !std::ranges::all_of(tests, picks_a_half) || !is_plain(kernel, axis) ||
      !live_exprs(kernel, ExprKind::Reduce).empty() || count_adds(kernel) > 0 ||
      axis != memory_order(kernel).back() || 2 * live_exprs(kernel).size() > kMostUnrolledExprs) {
    return 0;
  }
  unroll_halves(kernel, axis);
  return half;
}

std::optional<NarrowRows> unroll_narrow_rows(Kernel& kernel, int lanes) {
  const std::vector<ExprId> reductions = live_exprs(kernel, ExprKind::Reduce);
  if (reductions.empty()) return std::nullopt;
  const AxisSet bound = kernel[reductions[0]].bound;
  const AxisId inner = std::countr_zero(bound);
  const int64_t length = kernel.axis(inner).extent;
  if (length <= kShortStride || length > lanes || count_adds(kernel) > 0) return std::nullopt;

  const std::vector<AxisId> order = memory_order(kernel);
  if (order.size() < 2 || order.back() != inner) return std::nullopt;
  const AxisId outer = order[order.size() - 2];
  const AxisSet rows = row_axes(kernel);
  if (used_axes(kernel) != (rows | axis_set(inner)) || has_axis(rows, inner) ||
      kernel.volume(rows) < kLeastNarrowRows || kernel.axis(outer).extent < int64_t{4} * lanes ||
      !is_plain(kernel, inner) || !is_plain(kernel, outer)) {
    return std::nullopt;
  }

  int64_t work = 0;
  for (const ExprId id : live_exprs(kernel)) {
    const ExprNode& node = kernel[id];
    const bool is_masked = node.kind == ExprKind::Load && !node.operands.empty();
    const bool is_random = node.kind == ExprKind::Apply && node.fn == Fn::Random;
    if (is_masked || is_random) return std::nullopt;
    if (has_axis(node.axes, inner)) work += length * cost_of(node);
  }
  const auto is_dense = [&](const Access& access) {
    if (!has_axis(access.axes, outer)) return true;
    if (!has_axis(access.axes, inner)) return stride_along(kernel, access.index, outer) == 1;
    return stride_along(kernel, access.index, inner) == 1 &&
           stride_along(kernel, access.index, outer) == length;
  };
  if (work > kMostNarrowWork || !std::ranges::all_of(accesses(kernel), is_dense))
    return std::nullopt;
  unroll_axis(kernel, inner);
  return NarrowRows{outer, length};
}

}  // namespace spotweld::cpu
