#include "spotweld/cpu/schedule.h"

#include <algorithm>
#include <array>
#include <optional>

#include "spotweld/cpu/lookups.h"
#include "spotweld/cpu/memory_hints.h"
#include "spotweld/cpu/unrolling.h"
#include "spotweld/cpu/vector_axes.h"
#include "spotweld/kernel/analysis.h"
#include "spotweld/kernel/printer.h"
#include "spotweld/kernel/rewrite.h"
#include "spotweld/kernel/staging.h"
#include "spotweld/platform/dump.h"
#include "spotweld/support/error.h"

namespace spotweld::cpu {
namespace {

constexpr int64_t kTinyExtent = 4;
// A tile is read along one side and used along the other. Both stay in the second-level cache.
constexpr int64_t kTileAcross = 128;
constexpr int64_t kTileAlong = 256;
// So many partial results stay in the nearest cache while bands of rows are added to them.
constexpr int64_t kBandWidth = 1024;
// Tasks that add to the same rows take whole cache lines of them, several at a time.
constexpr int64_t kLeastScatteredBlock = 64;
// The tables of so many points stay in cache. They pay if they save this much work for each.
constexpr double kBlockPoints = 8192;
constexpr int kLeastSharedWork = 24;
// Where neighbouring channels share cache lines, those must last until the next channel's turn.
constexpr double kBlockPointsInRows = 256;
constexpr int64_t kLeastSharingChannels = 4;
// The additions that one float32 lane takes before its rounding errors would pass eager's.
constexpr double kLongSum = 32;

/// Why a schedule declines a kernel, which it must then leave as it was.
using Objection = const char*;
constexpr Objection kAccepted = nullptr;
constexpr Objection kNoReduction = "the kernel has no reduction";
constexpr Objection kHasReduction = "the kernel has a reduction";
constexpr Objection kNoVectorRows = "the vector lanes do not run along an outer axis";

class Scheduler {
 public:
  Scheduler(Kernel& kernel, const Machine& machine, const Limits& limits)
      : kernel_(kernel), machine_(machine), limits_(limits) {}

  Schedule run() {
    unroll_taps(kernel_);
    schedule_.lanes = machine_.vector_bytes / lane_bytes();
    const int64_t half = separate_halves(kernel_, schedule_.lanes);
    schedule_.vector_axes = choose_lanes();
    while (const std::optional<AxisId> axis = tiny_axis()) unroll_axis(kernel_, *axis);
    if (has_irregular_access())
      schedule_.lanes = std::min(schedule_.lanes, machine_.vector_bytes / 4);
    fit_lanes_to_added_rows();
    schedule_.unroll = choose_unroll();
    while (half % schedule_.width() != 0 && schedule_.unroll > 1) schedule_.unroll /= 2;
    order_loops();

    struct Kind {
      std::string_view name;
      Objection (Scheduler::*apply)();
    };
    static constexpr std::array kKinds{
        Kind{"narrow rows", &Scheduler::narrow_rows},
        Kind{"persistent", &Scheduler::persistent},
        Kind{"segments", &Scheduler::segments},
        Kind{"scatter", &Scheduler::scatter},
        Kind{"outer reduction", &Scheduler::outer_reduction},
        Kind{"inner reduction", &Scheduler::inner_reduction},
        Kind{"gather", &Scheduler::gather},
        Kind{"transpose", &Scheduler::transpose},
        Kind{"pointwise", &Scheduler::pointwise},
    };
    for (const auto [name, apply] : kKinds) {
      schedule_.name = name;
      const Objection objection = (this->*apply)();
      if (objection == kAccepted) break;
      schedule_.declined.push_back({name, objection});
    }

    stager().stage_tables(limits_.table_elements, least_reuse_);
    schedule_.local_bytes = stager().local_bytes();
    schedule_.blocked_sums = has_long_sum();
    join_neighbours(kernel_, schedule_.vector_axes, schedule_.lanes, schedule_.narrow_row);
    add_memory_hints(kernel_, schedule_);
    schedule_.pairs_bfloats = can_pair_bfloats();
    return schedule_;
  }

 private:
  AxisSet choose_lanes() {
    const int most_lanes = std::min(schedule_.lanes, machine_.vector_bytes / 4);
    if (const auto rows =
            machine_.has_masks ? unroll_narrow_rows(kernel_, most_lanes) : std::nullopt) {
      schedule_.narrow_row = rows->length;
      return axis_set(rows->lanes);
    }
    if (const auto points = has_reductions() ? std::nullopt : unroll_channels(kernel_)) {
      block_points_ = kBlockPointsInRows;
      return axis_set(*points);
    }
    return choose_vector_axes(kernel_, schedule_.lanes, limits_.table_elements, machine_.has_masks);
  }

  /// Rows that can never write to the same address go to different threads, and each thread adds
  /// in a fixed order.
  Objection scatter() {
    if (count_adds(kernel_) == 0) return "the kernel does not scatter";
    const std::optional<AxisId> lanes = vector_row_axis();
    if (!lanes || share_points(*lanes)) return kAccepted;
    const AxisSet colliding = colliding_axes(kernel_);
    if ((colliding & row_axes(kernel_)) == 0 || has_axis(colliding, *lanes) ||
        !is_plain(kernel_, *lanes))
      return kAccepted;
    const int64_t block = block_for_tasks(*lanes, axis_set(*lanes), kLeastScatteredBlock);
    const AxisId points = schedule_.order[static_cast<size_t>(schedule_.row_count) - 2];
    if (!has_reductions() && has_axis(colliding, points) && is_plain(kernel_, points) &&
        work_per_point(kernel_, point_axes(kernel_, points), points) >= kLeastSharedWork) {
      const AxisId across = turn_tiles(points, *lanes, std::min(block, kTileAlong));
      stager().stage_points(across);
      return kAccepted;
    }
    if (block < kernel_.axis(*lanes).extent) split_vector_axis(*lanes, block);
    order_loops();
    return kAccepted;
  }

  Objection gather() {
    const std::optional<AxisId> lanes = vector_row_axis();
    if (!lanes || has_reductions()) return lanes ? kHasReduction : kNoVectorRows;
    return share_points(*lanes) ? kAccepted : "no costly lookup is shared by several channels";
  }

  /// Where each lane looks up a place of its own in several channels, a block of those points has
  /// its addresses and weights put in tables, and then visits one channel after another.
  bool share_points(AxisId lanes) {
    const AxisSet points = point_axes(kernel_, lanes);
    AxisSet channels = row_axes(kernel_) & ~points;
    if (channels == 0 || work_per_point(kernel_, points, lanes) < kLeastSharedWork) return false;

    AxisSet block = 0;
    const std::vector<AxisId> rows(schedule_.order.begin(),
                                   schedule_.order.begin() + schedule_.row_count);
    for (auto axis = rows.rbegin(); axis != rows.rend(); ++axis) {
      if (!has_axis(points, *axis)) continue;
      const auto room = static_cast<int64_t>(block_points_ / kernel_.volume(block));
      if (kernel_.axis(*axis).extent <= room) {
        block |= axis_set(*axis);
        continue;
      }
      if (room > 1 && is_plain(kernel_, *axis)) {
        block |= axis_set(*axis == lanes ? split_vector_axis(lanes, room)
                                         : split_axis(kernel_, *axis, {room})[1]);
      }
      break;
    }
    if (colliding_axes(kernel_) != 0 && std::has_single_bit(channels)) {
      const AxisId axis = std::countr_zero(channels);
      const int64_t shared = block_for_tasks(axis, channels | block, kLeastSharingChannels);
      if (shared < kernel_.axis(axis).extent && is_plain(kernel_, axis))
        channels = axis_set(split_axis(kernel_, axis, {shared})[1]);
    }
    order_loops(channels, block);
    least_reuse_ = 2;
    return true;
  }

  /// Tasks share only the loops outside a scatter's colliding ones, which `inner` are not. If those
  /// are too few, blocks of `axis` must join them. Gives their size, a multiple of `least`.
  int64_t block_for_tasks(AxisId axis, AxisSet inner, int64_t least) const {
    const double others = kernel_.volume(row_axes(kernel_) & ~colliding_axes(kernel_) & ~inner);
    const auto blocks = static_cast<int64_t>(static_cast<double>(limits_.enough_rows) / others);
    return round_up(ceil_div(kernel_.axis(axis).extent, std::max<int64_t>(blocks, 1)), least);
  }

  /// Each lane has a whole row.
  Objection narrow_rows() {
    if (!machine_.has_masks) return "the processor has no mask registers";
    return schedule_.narrow_row != 0 ? kAccepted : "the kernel reduces no short, contiguous rows";
  }

  /// Several passes over a row, or over a vector of columns, that stays in cache.
  Objection persistent() {
    if (!revisits_rows(kernel_)) return "no pass over a row needs the result of an earlier one";
    stager().stage_rows();
    return kAccepted;
  }

  /// Each row walks through its own entries, and keeps its totals in registers.
  Objection segments() {
    return segment_axes(kernel_) != 0 ? kAccepted : "the kernel reduces no segments";
  }

  /// Each lane has its own total, and the loop walks down the columns.
  Objection outer_reduction() {
    const std::optional<AxisId> columns = vector_row_axis();
    if (!has_reductions() || !columns) return has_reductions() ? kNoVectorRows : kNoReduction;
    if (serial_axes(kernel_) != 0 && is_plain(kernel_, *columns)) {
      split_vector_axis(*columns, kBandWidth);
      order_loops();
    }
    return kAccepted;
  }

  /// The lanes share a row, and are folded together at its end.
  Objection inner_reduction() { return has_reductions() ? kAccepted : kNoReduction; }

  /// Operands that lie the other way round go through a tile, so both sides use whole cache lines.
  Objection transpose() {
    const std::optional<AxisId> along = vector_row_axis();
    if (!along) return kNoVectorRows;
    if (!is_plain(kernel_, *along)) return "the vector axis is ragged, so it cannot be tiled";
    const std::vector<ExprId> loads = live_exprs(kernel_, ExprKind::Load);
    const std::vector<AxisId> rows = members(row_axes(kernel_));
    const auto across = std::ranges::find_if(rows, [&](AxisId axis) {
      return is_plain(kernel_, axis) && 2 * kernel_.axis(axis).extent >= schedule_.lanes &&
             std::ranges::any_of(loads, [&](ExprId id) {
               return is_transposed(kernel_, kernel_[id], axis, *along);
             });
    });
    if (across == rows.end()) return "no load is contiguous along another long axis";
    turn_tiles(*across, *along, kTileAlong);
    return kAccepted;
  }

  /// Gives the axis that runs across one tile.
  AxisId turn_tiles(AxisId across, AxisId along, int64_t length) {
    const AxisId tile_across = split_axis(kernel_, across, {kTileAcross})[1];
    const AxisId tile_along = split_vector_axis(along, length);
    order_loops();
    stager().stage_tiles(tile_across, tile_along);
    return tile_across;
  }

  /// Accepts whatever has no reduction.
  Objection pointwise() { return has_reductions() ? kHasReduction : kAccepted; }

  bool has_reductions() const { return !live_exprs(kernel_, ExprKind::Reduce).empty(); }

  std::optional<AxisId> vector_row_axis() const {
    const AxisSet axis = schedule_.vector_axes & row_axes(kernel_);
    return axis != 0 ? std::optional(std::countr_zero(axis)) : std::nullopt;
  }

  AxisId split_vector_axis(AxisId axis, int64_t block) {
    const AxisId inner = split_axis(kernel_, axis, {block})[1];
    schedule_.vector_axes = axis_set(inner);
    return inner;
  }

  Stager& stager() {
    if (!stager_)
      stager_.emplace(kernel_, schedule_.order, row_axes(kernel_), schedule_.vector_axes,
                      schedule_.width());
    return *stager_;
  }

  /// The size of element that should fill a register. Wider values then take several.
  int lane_bytes() const {
    int widest = 1;
    for (const ExprId id : live_exprs(kernel_)) {
      const ExprNode& node = kernel_[id];
      if (node.axes == 0 || node.kind == ExprKind::Axis) continue;
      widest = std::max(widest, is_half(node.dtype) ? 4 : byte_size(node.dtype));
    }
    const std::vector<Access> all = accesses(kernel_);
    const bool all_wide = std::ranges::all_of(all, [](const Access& access) {
      return access.dtype == DType::Bool || byte_size(access.dtype) == 8;
    });
    return all_wide ? widest : std::min(widest, 4);
  }

  /// Not counting the loads that will become tables of up to `table_elements`.
  bool has_irregular_access(int64_t table_elements = 0) const {
    return std::ranges::any_of(accesses(kernel_), [&](const Access& access) {
      const AxisSet axis = access.axes & schedule_.vector_axes;
      const bool is_table = access.load != kNoExpr &&
                            kernel_.volume(access.axes) <= static_cast<double>(table_elements) &&
                            kernel_.volume(row_axes(kernel_) & ~access.axes) >= kLeastReuse;
      return axis != 0 && !is_table &&
             stride_along(kernel_, access.index, std::countr_zero(axis)) != 1;
    });
  }

  /// A load cannot take its value from a masked store that is still in flight, so additions to a
  /// short row would each wait for the one before.
  void fit_lanes_to_added_rows() {
    const std::optional<AxisId> axis = vector_row_axis();
    const bool adds_rows = colliding_axes(kernel_) != 0 || segment_axes(kernel_) != 0;
    if (!axis || !adds_rows || has_axis(colliding_axes(kernel_), *axis)) return;
    const int64_t extent = kernel_.axis(*axis).extent;
    while (schedule_.lanes > kTinyExtent && extent < schedule_.lanes) schedule_.lanes /= 2;
  }

  /// A loop too short to pay for itself: a small window, or the channels of a pixel.
  std::optional<AxisId> tiny_axis() const {
    const std::vector<ExprId> live = live_exprs(kernel_);
    AxisSet in_long_passes = 0;
    AxisSet reduced = 0;
    for (const ExprId id : live) {
      reduced |= kernel_[id].bound;
      if (kernel_.volume(kernel_[id].bound) > kTinyExtent * kTinyExtent)
        in_long_passes |= kernel_[id].bound;
    }
    // Heads that are unrolled share one walk through a segment.
    bool is_inside_vector = segment_axes(kernel_) != 0;
    for (const AxisId axis : memory_order(kernel_)) {
      const auto extent = static_cast<size_t>(kernel_.axis(axis).extent);
      if (has_axis(schedule_.vector_axes, axis)) {
        is_inside_vector = true;
      } else if (extent <= kTinyExtent && extent * live.size() <= kMostUnrolledExprs &&
                 is_plain(kernel_, axis) &&
                 (is_inside_vector || has_axis(reduced & ~in_long_passes, axis))) {
        return axis;
      }
    }
    return std::nullopt;
  }

  /// Enough independent vectors to hide latency, but not so many that they leave the registers.
  int choose_unroll() const {
    if (schedule_.narrow_row != 0 || has_taps(kernel_, schedule_.vector_axes)) return 1;
    int work = 0;
    int totals = 0;
    for (const ExprId id : live_exprs(kernel_)) {
      const ExprNode& node = kernel_[id];
      if (((node.axes | node.bound) & schedule_.vector_axes) == 0) continue;
      const int registers =
          std::max(1, byte_size(node.dtype) * schedule_.lanes / machine_.vector_bytes);
      work += cost_of(node) * registers;
      if (node.kind == ExprKind::Reduce) totals += registers;
      // Masks that the processor lacks, and gathers, take a run of instructions for each lane.
      if (node.kind == ExprKind::Load && !node.operands.empty() && !machine_.has_masks) work += 50;
    }
    int unroll = has_irregular_access(limits_.table_elements) ? 2 : 4;
    // Each vector after the first adds to the code, and to the time that compiling it takes.
    while (unroll > 1 && (work * (unroll - 1) > 9 * machine_.vector_registers ||
                          2 * totals * unroll > machine_.vector_registers)) {
      unroll /= 2;
    }
    // A tail would walk through the segment again for each vector, or take most of a short one.
    for (const AxisId axis : members(segment_axes(kernel_) != 0 ? schedule_.vector_axes : 0)) {
      while (unroll > 1 && (has_axis(segment_axes(kernel_), axis) ||
                            kernel_.axis(axis).extent < int64_t{unroll} * schedule_.lanes))
        unroll /= 2;
    }
    return unroll;
  }

  /// Among the rows, the axes of `inner` come after the others, and those of `innermost` last.
  void order_loops(AxisSet inner = 0, AxisSet innermost = 0) {
    const AxisSet rows = row_axes(kernel_);
    const AxisSet serial = serial_axes(kernel_) | colliding_axes(kernel_);
    const auto is_parallel = [&](AxisId axis) {
      return has_axis(rows & ~serial, axis) && kernel_.axis(axis).limit == kNoExpr;
    };
    std::vector<AxisId>& order = schedule_.order = memory_order(kernel_);
    std::ranges::stable_sort(order, {}, [&](AxisId axis) {
      return std::tuple(!has_axis(rows, axis), has_axis(schedule_.vector_axes, axis),
                        has_axis(innermost, axis), has_axis(inner, axis), !is_parallel(axis));
    });
    schedule_.row_count = std::popcount(rows);
    schedule_.parallel_count =
        static_cast<int>(std::ranges::find_if_not(order, is_parallel) - order.begin());
  }

  /// Whether nothing could tell in which order a step's lanes are.
  bool can_pair_bfloats() const {
    const AxisSet lanes = schedule_.vector_axes;
    const auto is_bfloats = [&](const auto& access) {
      return access.dtype == DType::BF16 &&
             stride_along(kernel_, access.index, std::countr_zero(access.axes & lanes)) == 1;
    };
    const auto is_position = [&](ExprId id) {
      return kernel_[id].kind == ExprKind::Axis && has_axis(lanes, kernel_[id].id);
    };
    bool loads_any = false;
    const auto suits_expr = [&](ExprId id) {
      const ExprNode& node = kernel_[id];
      if (std::ranges::any_of(node.operands, is_position)) return false;
      if ((node.axes & lanes) == 0) return true;
      switch (node.kind) {
        case ExprKind::Load: return loads_any = is_bfloats(node) && node.operands.empty();
        case ExprKind::Stage: return node.flag == ExprFlag::None;
        case ExprKind::Axis:
        case ExprKind::Apply:
        case ExprKind::Reduce: return true;
        default: return false;
      }
    };
    const auto suits_effect = [&](const Effect& effect) {
      return (effect.axes & lanes) == 0 || effect.kind == Effect::Kind::Prefetch ||
             (effect.kind == Effect::Kind::Store && is_bfloats(effect));
    };
    return schedule_.unroll > 1 && !schedule_.aligns_rows &&
           std::ranges::all_of(kernel_.effects, suits_effect) &&
           std::ranges::all_of(live_exprs(kernel_), suits_expr) && loads_any;
  }

  bool has_long_sum() const {
    return std::ranges::any_of(live_exprs(kernel_, ExprKind::Reduce), [&](ExprId id) {
      const ExprNode& sum = kernel_[id];
      // A short innermost loop runs only its tail, which has one vector of totals.
      const double along_lanes = kernel_.volume(sum.bound & schedule_.vector_axes);
      const double lanes = std::min<double>(
          along_lanes, along_lanes < schedule_.width() ? schedule_.lanes : schedule_.width());
      // Eager adds a segment up one by one too.
      return sum.fn == Fn::Add && sum.dtype == DType::F32 &&
             (sum.bound & segment_axes(kernel_)) == 0 &&
             kernel_.volume(sum.bound) / lanes > kLongSum;
    });
  }

  Kernel& kernel_;
  const Machine& machine_;
  const Limits& limits_;
  Schedule schedule_;
  std::optional<Stager> stager_;
  double least_reuse_ = kLeastReuse;
  double block_points_ = kBlockPoints;
};

}  // namespace

Schedule schedule_kernel(Kernel& kernel, const Machine& machine, const Limits& limits) {
  PassDump dump;
  Schedule schedule = Scheduler(kernel, machine, limits).run();
  dump.after("choose a schedule", [&] {
    std::string text;
    for (const auto [name, reason] : schedule.declined)
      text += fmt::format("{} declines: {}\n", name, reason);
    return text + fmt::format("{} accepts, with {} lanes and {} vectors in each step\n{}",
                              schedule.name, schedule.lanes, schedule.unroll, to_string(kernel));
  });
  return schedule;
}

}  // namespace spotweld::cpu
