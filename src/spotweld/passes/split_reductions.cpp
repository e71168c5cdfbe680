#include "spotweld/passes/split_reductions.h"

#include <algorithm>
#include <optional>

#include "spotweld/ir/arithmetic.h"
#include "spotweld/kernel/analysis.h"
#include "spotweld/kernel/rewrite.h"

namespace spotweld {
namespace {

// Wide columns are read this many rows at a time: few enough streams for a prefetcher to follow.
constexpr int64_t kBandRows = 32;
// Keeps the partial results small beside the data.
constexpr int64_t kLeastRowsPerChunk = 512;

/// How one pass is cut.
struct Cut {
  AxisSet bound;  ///< Of the pass's reductions.
  AxisId axis;
  int64_t chunks;
  int64_t multiple;  ///< Of a chunk's length.
  /// Whether a chunk sweeps whole bands of rows, adding each to its partial results.
  bool in_bands;
};

/// The points that one row of a pass visits, nested reductions included.
double work_per_row(const Kernel& kernel, AxisSet rows, AxisSet bound) {
  double work = kernel.volume(bound);
  for (const ExprId id : live_exprs(kernel, ExprKind::Reduce)) {
    const ExprNode& nested = kernel[id];
    if ((nested.axes & bound) != 0)
      work = std::max(work, kernel.volume((nested.axes | nested.bound) & ~rows));
  }
  return work;
}

std::optional<Cut> choose_cut(const Kernel& kernel, AxisSet rows, AxisSet bound,
                              const Limits& limits) {
  std::vector<AxisId> order = memory_order(kernel);
  const AxisId innermost = order.back();
  std::erase_if(order, [&](AxisId axis) { return !has_axis(bound, axis); });
  const int64_t width = has_axis(rows, innermost) ? kernel.axis(innermost).extent : 1;
  const double tasks =
      kernel.volume(rows) / static_cast<double>(std::min(width, limits.column_width));
  const double work = work_per_row(kernel, rows, bound) * kernel.volume(rows);
  const bool is_wide =
      width > limits.column_width && work > static_cast<double>(limits.cached_elements);
  // A band is one task, however wide.
  const int64_t most = ceil_div(limits.most_chunks, is_wide ? 1 : static_cast<int64_t>(tasks));
  const auto extent_of = [&](AxisId axis) { return std::min(kernel.axis(axis).extent, most); };
  // The outermost that is long enough, so that contiguous runs stay whole.
  const AxisId axis = *std::ranges::max_element(order, {}, extent_of);

  const int64_t extent = kernel.axis(axis).extent;
  const auto wanted = static_cast<int64_t>(work / static_cast<double>(limits.chunk_elements));
  const int64_t chunks = std::clamp<int64_t>(wanted, 1, extent_of(axis));
  if (is_wide && extent > limits.tallest_scattered_column) {
    return Cut{bound, axis, std::clamp<int64_t>(extent / kLeastRowsPerChunk, 1, chunks), kBandRows,
               true};
  }
  if (chunks < 2 || tasks >= static_cast<double>(limits.enough_rows)) return std::nullopt;
  // Whole vectors in each chunk, unless the axis is too short for that.
  const int64_t length = extent / chunks;
  const int64_t multiple = length >= 1024 ? 256 : length >= 32 && axis == innermost ? 16 : 1;
  return Cut{bound, axis, chunks, multiple, false};
}

/// Makes the kernel that computes partial results, and leaves `kernel` to combine them.
Kernel peel(Kernel& kernel, AxisSet rows, const Cut& cut, Table<Buffer>& buffers) {
  Kernel first = kernel;
  const auto is_in_pass = [&](const Effect& effect) { return (effect.axes & cut.bound) != 0; };
  std::erase_if(first.effects, [&](const Effect& effect) { return !is_in_pass(effect); });
  std::erase_if(kernel.effects, is_in_pass);
  const size_t carried = first.effects.size();

  const int64_t extent = kernel.axis(cut.axis).extent;
  const int64_t length = round_up(ceil_div(extent, cut.chunks), cut.multiple);
  const int64_t chunks = ceil_div(extent, length);
  const AxisId over_chunks = kernel.add_axis(chunks);

  Index row_address;
  int64_t row_count = 1;
  std::vector<AxisId> order = memory_order(kernel);
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (!has_axis(rows, *axis)) continue;
    row_address.add(kernel.along(*axis), row_count);
    row_count *= kernel.axis(*axis).extent;
  }

  rewrite(kernel, [&](ExprId id, ExprNode node) {
    if (node.kind != ExprKind::Reduce || node.bound != cut.bound ||
        !is_subset(first[id].axes, rows)) {
      return kernel.add(std::move(node));
    }
    const DType wide = node.fn == Fn::Add && node.dtype == DType::F32 ? DType::F64 : node.dtype;
    const BufferId partials = add_temporary(buffers, wide, {chunks * row_count}, {1}).buffer;
    first.effects.push_back({Effect::Kind::Store, partials, rows, id, row_address, kNoExpr, wide});
    const Expr partial =
        kernel.load(partials, wide, row_address + kernel.along(over_chunks) * row_count);
    return cast(kernel.reduce(node.fn, partial, axis_set(over_chunks)), node.dtype);
  });

  const std::vector<AxisId> nest = split_axis(
      first, cut.axis, cut.in_bands ? Dims{length / kBandRows, kBandRows} : Dims{length});
  const AxisSet freed = axis_set(nest[0]) | (cut.in_bands ? axis_set(nest[1]) : 0);
  for (Effect& store : std::span(first.effects).subspan(carried)) {
    const ExprNode whole = first[store.value];
    Expr partial = cast(
        first.reduce(whole.fn, Expr(first, whole.operands[0]), whole.bound & ~freed, whole.flag),
        store.dtype);
    store.axes |= freed;
    store.index.add(first.along(nest[0]), row_count);
    if (cut.in_bands) {
      const Expr is_later = Expr(first, first.axis(nest[1]).variable) > 0;
      const Expr so_far = first.load(store.id, store.dtype, store.index, is_later.id());
      partial = select(is_later, call(whole.fn, so_far, partial), partial);
    }
    store.value = partial.id();
  }
  return compact(first);
}

}  // namespace

std::vector<Kernel> split_reductions(Kernel kernel, Table<Buffer>& buffers, const Limits& limits) {
  std::vector<Kernel> kernels;
  const AxisSet rows = row_axes(kernel);
  std::vector<AxisSet> passes;
  for (const ExprId id : live_exprs(kernel, ExprKind::Reduce)) {
    const ExprNode& node = kernel[id];
    if (is_subset(node.axes, rows) && (node.bound & segment_axes(kernel)) == 0 &&
        std::ranges::find(passes, node.bound) == passes.end()) {
      passes.push_back(node.bound);
    }
  }
  if (revisits_rows(kernel)) passes.clear();
  for (const AxisSet bound : passes) {
    if (const std::optional<Cut> cut = choose_cut(kernel, rows, bound, limits)) {
      kernels.push_back(peel(kernel, rows, *cut, buffers));
    }
  }
  kernels.push_back(kernels.empty() ? std::move(kernel) : compact(kernel));
  return kernels;
}

}  // namespace spotweld
