#include "spotweld/cpu/lookups.h"

#include <algorithm>
#include <numeric>

#include "spotweld/cpu/machine.h"
#include "spotweld/kernel/analysis.h"
#include "spotweld/kernel/rewrite.h"

namespace spotweld::cpu {
namespace {

constexpr int64_t kMostUnrolledTapExprs = 1200;

/// The axes on which the terms of `index` depend that are no loop variables, and depend on `lanes`.
AxisSet computed_axes(const Kernel& kernel, const Index& index, AxisSet lanes = ~AxisSet{0}) {
  AxisSet axes = 0;
  for (const Index::Term& term : index.terms()) {
    const ExprNode& atom = kernel[term.atom];
    if (atom.kind != ExprKind::Axis && (atom.axes & lanes) != 0) axes |= atom.axes;
  }
  return axes;
}

std::optional<AxisId> next_tap_axis(const Kernel& kernel) {
  const std::vector<ExprId> live = live_exprs(kernel);
  AxisSet inside_a_point = colliding_axes(kernel);
  for (const ExprId id : live) inside_a_point |= kernel[id].bound;
  const auto is_short = [&](AxisId axis) { return kernel.axis(axis).extent <= kMostTaps; };
  for (const Access& access : accesses(kernel)) {
    if (std::ranges::all_of(members(computed_axes(kernel, access.index)), is_short)) continue;
    for (const AxisId axis : members(access.axes & inside_a_point)) {
      const auto copied =
          std::ranges::count_if(live, [&](ExprId id) { return has_axis(kernel[id].axes, axis); });
      if (is_short(axis) && is_plain(kernel, axis) &&
          std::ssize(live) + (kernel.axis(axis).extent - 1) * copied <= kMostUnrolledTapExprs) {
        return axis;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

void unroll_taps(Kernel& kernel) {
  while (const std::optional<AxisId> axis = next_tap_axis(kernel)) unroll_axis(kernel, *axis);
}

std::optional<AxisId> unroll_channels(Kernel& kernel) {
  const auto contiguous_axis = [&](const Index& index) -> std::optional<AxisId> {
    for (const AxisId axis : members(row_axes(kernel))) {
      if (stride_along(kernel, index, axis) == 1 && is_plain(kernel, axis)) return axis;
    }
    return std::nullopt;
  };
  const Effect& store = kernel.effects[0];
  const std::optional<AxisId> lanes =
      store.kind == Effect::Kind::Store ? contiguous_axis(store.index) : std::nullopt;
  if (!lanes || std::ssize(live_exprs(kernel)) > kMostUnrolledTapExprs / 2) return std::nullopt;
  for (const ExprId id : live_exprs(kernel, ExprKind::Load)) {
    if (computed_axes(kernel, kernel[id].index, axis_set(*lanes)) == 0) continue;
    const std::optional<AxisId> channels = contiguous_axis(kernel[id].index);
    if (!channels) continue;
    const int64_t extent = kernel.axis(*channels).extent;
    const int64_t factor = extent <= kMostTaps ? extent : std::gcd(extent, kMostTaps);
    if (factor > 1) unroll_by(kernel, *channels, factor);
    return lanes;
  }
  return std::nullopt;
}

AxisSet point_axes(const Kernel& kernel, AxisId lanes) {
  AxisSet axes = 0;
  for (const Access& access : accesses(kernel))
    axes |= computed_axes(kernel, access.index, axis_set(lanes));
  return axes;
}

bool has_taps(const Kernel& kernel, AxisSet vector_axes) {
  const auto is_looked_up = [&](ExprId id) {
    return std::ranges::any_of(kernel[id].index.terms(), [&](const Index::Term& term) {
      return kernel[term.atom].dtype == DType::I32 && (kernel[term.atom].axes & vector_axes) != 0;
    });
  };
  return count_adds(kernel) > 1 ||
         std::ranges::count_if(live_exprs(kernel, ExprKind::Load), is_looked_up) > 1;
}

int work_per_point(const Kernel& kernel, AxisSet points, AxisId lanes) {
  int work = 0;
  for (const ExprId id : live_exprs(kernel)) {
    const ExprNode& node = kernel[id];
    if (has_axis(node.axes, lanes) && is_subset(node.axes, points)) work += cost_of(node);
  }
  return work;
}

void join_neighbours(Kernel& kernel, AxisSet vector_axes, int lanes, int64_t narrow_row) {
  std::vector<ExprId> loads = live_exprs(kernel, ExprKind::Load);
  std::erase_if(loads, [&](ExprId id) {
    if (narrow_row != 0)
      return stride_along(kernel, kernel[id].index, std::countr_zero(vector_axes)) != narrow_row;
    return !kernel[id].operands.empty() ||
           computed_axes(kernel, kernel[id].index, vector_axes) == 0;
  });
  if (loads.size() < 2) return;
  std::ranges::stable_sort(loads, {}, [&](ExprId id) { return kernel[id].index.offset(); });

  struct Place {
    int step = 0;
    int run = 1;
  };
  Table<Place> places(kernel.size());
  for (const ExprId first : loads) {
    if (places[first].run > 1) continue;
    const ExprNode& load = kernel[first];
    std::vector<ExprId> run{first};
    const int64_t longest =
        narrow_row != 0 ? narrow_row : std::min(lanes, kShuffleBytes / byte_size(load.dtype));
    while (std::ssize(run) < longest) {
      const auto next = std::ranges::find_if(loads, [&](ExprId id) {
        return kernel[id].id == load.id && kernel[id].dtype == load.dtype &&
               kernel[id].index == load.index + std::ssize(run);
      });
      if (next == loads.end()) break;
      run.push_back(*next);
    }
    const auto length = static_cast<int>(narrow_row != 0 ? run.size() : std::bit_floor(run.size()));
    for (int step = 0; step < length; ++step)
      places[run[static_cast<size_t>(step)]] = {step, length};
  }

  rewrite(kernel, [&](ExprId id, ExprNode node) {
    const auto [step, run] = places[id];
    if (run == 1) return kernel.add(std::move(node));
    node.index.add(-step);
    node.value = run;
    const Expr first = kernel.add(std::move(node));
    if (step == 0) return first;
    return kernel.add({.kind = ExprKind::Neighbour,
                       .dtype = first.dtype(),
                       .operands = {first.id()},
                       .id = step});
  });
}

}  // namespace spotweld::cpu
