#include "spotweld/cpu/pieces.h"

#include <algorithm>

#include "spotweld/kernel/analysis.h"
#include "spotweld/support/layout.h"

namespace spotweld::cpu {
namespace {

// The additions that are worth waking another thread for.
constexpr double kWorkPerTask = 300'000;
constexpr double kMostPieces = 4096;
// Each piece fills its tables afresh, so it needs this much more work for each of their bytes.
constexpr double kWorkPerLocalByte = 32;

}  // namespace

double work_of(const Kernel& kernel) {
  double work = 0;
  for (const ExprId id : live_exprs(kernel)) {
    work += kernel.volume(kernel[id].axes | kernel[id].bound) * cost_of(kernel[id]);
  }
  for (const Effect& effect : kernel.effects) work += 3 * kernel.volume(effect.axes);
  return work;
}

int tasks_for(double work, int64_t points) {
  return static_cast<int>(
      std::clamp(work / kWorkPerTask, 1.0, std::min(static_cast<double>(points), kMostPieces)));
}

Pieces pieces_of(const Kernel& kernel, const Schedule& schedule) {
  Pieces pieces;
  for (const AxisId axis :
       std::span(schedule.order).first(static_cast<size_t>(schedule.parallel_count))) {
    pieces.line = kernel.axis(axis).extent;
    pieces.points *= pieces.line;
    pieces.grain =
        has_axis(schedule.vector_axes, axis) ? std::max<int64_t>(schedule.width(), kCacheLine) : 1;
  }
  const int64_t grains = ceil_div(pieces.line, pieces.grain) * (pieces.points / pieces.line);
  const double work = work_of(kernel);
  const double refills = kWorkPerLocalByte * static_cast<double>(schedule.local_bytes);
  pieces.most_tasks = tasks_for(work, grains);
  pieces.most_pieces = tasks_for(work * kWorkPerTask / (kWorkPerTask + refills), grains);
  pieces.is_uneven = segment_axes(kernel) != 0;
  return pieces;
}

}  // namespace spotweld::cpu
