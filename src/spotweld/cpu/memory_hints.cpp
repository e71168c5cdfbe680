#include "spotweld/cpu/memory_hints.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "spotweld/cpu/vector_axes.h"
#include "spotweld/kernel/analysis.h"

namespace spotweld::cpu {
namespace {

// Less than this is likely to be in a core's own cache already.
constexpr double kLeastPrefetchedBytes = 1 << 20;
// An output this large pushes its own beginning out of the last-level cache.
constexpr double kLeastStreamedBytes = 16 << 20;
// So does a smaller one, among the inputs of a kernel that moves this much in all.
constexpr double kLeastStreamedTraffic = 24e6;
constexpr double kLeastStreamedBytesInTraffic = 4 << 20;
// A row that starts inside a cache line shares that line with another, which streams cannot write.
constexpr double kLeastUnalignedRowBytes = 2048;
// The next row must fit in the nearest cache beside this one.
constexpr double kLongestRowBytes = 16384;
// A row that is read again comes from the second-level cache anyway, and the next may wait there.
constexpr double kLongestRevisitedRowBytes = 262144;
// With no more work than this for an element, a sum has loads in flight without any help.
constexpr int kMostLightWork = 16;

class Hints {
 public:
  Hints(const Kernel& kernel, const Schedule& schedule)
      : kernel_(kernel),
        schedule_(schedule),
        rows_(row_axes(kernel)),
        serial_(serial_axes(kernel)),
        longest_row_(revisits_rows(kernel) ? kLongestRevisitedRowBytes : kLongestRowBytes) {}

  /// Whether an access walks along the lanes through memory that it never comes back to.
  bool is_stream(const Effect& access, double least_bytes) const {
    const AxisSet moves_along = kernel_.axes_of(access.index);
    const AxisSet lanes = moves_along & schedule_.vector_axes;
    return lanes != 0 && is_subset(rows_, moves_along) &&
           kernel_.volume(moves_along) * byte_size(access.dtype) >= least_bytes &&
           stride_along(kernel_, access.index, std::countr_zero(lanes)) == 1;
  }

  /// Moves a prefetch to where its access will be a little later.
  Effect ahead_of(Effect access) {
    const AxisSet pass = access.axes & ~rows_;
    const double row_bytes =
        kernel_.volume(access.axes & (pass | schedule_.vector_axes)) * byte_size(access.dtype);
    if (serial_ != 0) {
      access.index.add(stride_of(access, std::countr_zero(serial_)));
    } else if (pass != 0 && (rows_ & schedule_.vector_axes) != 0) {
      // The columns beside these; or further down, if these are all there are.
      const bool is_narrow = kernel_.volume(schedule_.vector_axes) <= schedule_.width();
      access.index.add(is_narrow ? kPrefetchBytes / byte_size(access.dtype)
                                 : 2 * int64_t{schedule_.width()});
    } else if (const int64_t row = next_row(access); row != 0 && row_bytes <= longest_row_) {
      access.index.add(row, static_cast<int64_t>(std::ceil(kPrefetchBytes / row_bytes)));
      if (pass != 0) access.value = in_idlest_pass(access);
    } else {
      access.index.add(kPrefetchBytes / byte_size(access.dtype));
    }
    return access;
  }

  /// How far an access moves from one channel to the next, if each lane looks up a place of its own
  /// in a large tensor; else 0. No processor foresees those addresses.
  int64_t next_plane(const Effect& access) const {
    const AxisSet lanes = access.axes & schedule_.vector_axes;
    if (schedule_.name != "gather" || lanes == 0 || !is_subset(rows_, access.axes) ||
        stride_along(kernel_, access.index, std::countr_zero(lanes)) ||
        kernel_.volume(access.axes) * byte_size(access.dtype) < kLeastPrefetchedBytes) {
      return 0;
    }
    for (auto axis = schedule_.order.rbegin(); axis != schedule_.order.rend(); ++axis) {
      if (const int64_t step = stride_of(access, *axis); step != 0)
        return step < kCacheLine ? 0 : step;
    }
    return 0;
  }

  bool starts_rows_on_lines(const Effect& store) const {
    return std::ranges::all_of(members(store.axes & ~schedule_.vector_axes), [&](AxisId axis) {
      return stride_of(store, axis) * byte_size(store.dtype) % kCacheLine == 0;
    });
  }

  bool has_lanes_innermost(const Effect& store) const {
    const auto innermost = std::find_if(schedule_.order.rbegin(), schedule_.order.rend(),
                                        [&](AxisId axis) { return has_axis(store.axes, axis); });
    return has_axis(schedule_.vector_axes, *innermost);
  }

 private:
  int64_t stride_of(const Effect& access, AxisId axis) const {
    return stride_along(kernel_, access.index, axis).value_or(0);
  }

  int64_t next_row(const Effect& access) const {
    for (auto row = static_cast<size_t>(schedule_.row_count); row-- > 0;) {
      if (!has_axis(schedule_.vector_axes, schedule_.order[row]))
        return stride_of(access, schedule_.order[row]);
    }
    return 0;
  }

  /// An expression of the pass that has the most arithmetic for each stream that it waits for.
  ExprId in_idlest_pass(const Effect& access) {
    struct Pass {
      double cost = 0;
      double streams = 1;
      ExprId member = kNoExpr;
    };
    std::map<int, Pass> passes;  // By depth.
    for (const ExprId id : live_exprs(kernel_)) {
      const ExprNode& node = kernel_[id];
      if (node.axes != access.axes) continue;
      Pass& pass = passes[node.depth];
      pass.cost += cost_of(node);
      pass.streams += node.kind == ExprKind::Load ? 1 : 0;
      pass.member = id;
    }
    if (passes.empty()) return access.value;
    const auto idlest = std::ranges::max_element(passes, {}, [&](const auto& entry) {
      return entry.second.cost / (entry.second.streams + prefetches_[entry.first]);
    });
    ++prefetches_[idlest->first];
    return idlest->second.member;
  }

  const Kernel& kernel_;
  const Schedule& schedule_;
  AxisSet rows_;
  AxisSet serial_;
  double longest_row_;
  std::map<int, int> prefetches_;  // By the depth of their pass.
};

/// The size from which an output has left the cache before anything reads it.
double least_streamed_bytes(const Kernel& kernel) {
  std::map<BufferId, double> bytes;
  const auto note = [&](const auto& access) {
    double& most = bytes[access.id];
    most = std::max(most, kernel.volume(access.axes) * byte_size(access.dtype));
  };
  for (const ExprId id : live_exprs(kernel, ExprKind::Load)) note(kernel[id]);
  for (const Effect& effect : kernel.effects) {
    if (effect.kind == Effect::Kind::Store && !effect.overwrites) note(effect);
  }
  double traffic = 0;
  for (const auto& [buffer, size] : bytes) traffic += size;
  return traffic >= kLeastStreamedTraffic ? kLeastStreamedBytesInTraffic : kLeastStreamedBytes;
}

/// Whether it only reads, and so fast that a prefetch for every line would crowd out its loads.
bool is_light_reduction(const Kernel& kernel, const Schedule& schedule) {
  const auto has_lanes = [&](const auto& x) { return (x.axes & schedule.vector_axes) != 0; };
  int work = 0;
  for (const ExprId id : live_exprs(kernel))
    work += has_lanes(kernel[id]) ? cost_of(kernel[id]) : 0;
  return schedule.name == "inner reduction" && work <= kMostLightWork &&
         std::ranges::none_of(kernel.effects, has_lanes);
}

}  // namespace

void add_memory_hints(Kernel& kernel, Schedule& schedule) {
  Hints hints(kernel, schedule);
  std::vector<Effect> prefetches;
  std::set<BufferId> looked_up;
  const AxisSet segments = segment_axes(kernel);
  const auto prefetch = [&](Effect access) {
    access.kind = Effect::Kind::Prefetch;
    if (hints.is_stream(access, kLeastPrefetchedBytes))
      prefetches.push_back(hints.ahead_of(access));
  };
  for (const ExprId id : live_exprs(kernel, ExprKind::Load)) {
    const ExprNode& load = kernel[id];
    if (!load.operands.empty() || (load.axes & segments) != 0) continue;
    Effect access{Effect::Kind::Prefetch, load.id, load.axes, id, load.index, kNoExpr, load.dtype};
    prefetch(access);
    if (const int64_t step = hints.next_plane(access);
        step != 0 && looked_up.insert(load.id).second) {
      access.index.add(step);
      prefetches.push_back(access);
    }
  }
  const double least_streamed = least_streamed_bytes(kernel);
  for (Effect& store : kernel.effects) {
    // What is overwritten has just been read.
    if (store.kind != Effect::Kind::Store || store.overwrites) continue;
    // A line that is written in many small pieces may leave before it is whole.
    const int pieces = schedule.name == "gather" && kernel.effects.size() > 1 ? 1 : 2;
    const bool fills_lines = pieces * schedule.lanes * byte_size(store.dtype) >= kCacheLine;
    store.streams = fills_lines && hints.is_stream(store, least_streamed);
    if (store.streams && !hints.starts_rows_on_lines(store)) {
      const double row = kernel.volume(store.axes & schedule.vector_axes) * byte_size(store.dtype);
      store.streams = hints.has_lanes_innermost(store) && row >= kLeastUnalignedRowBytes;
      schedule.aligns_rows |= store.streams;
    }
    if (!store.streams) prefetch(store);
  }
  schedule.prefetches_sparsely = !prefetches.empty() && is_light_reduction(kernel, schedule);
  kernel.effects.insert(kernel.effects.end(), prefetches.begin(), prefetches.end());
}

}  // namespace spotweld::cpu
