#include "spotweld/cpu/pieces.h"

#include <algorithm>

#include "spotweld/kernel/analysis.h"
#include "spotweld/support/layout.h"

namespace spotweld::cpu {
namespace {

// The additions that are worth waking another thread for.
constexpr double kWorkPerTask = 300'000;
constexpr double kMostPieces = 4096;
constexpr int kMostPiecesPerTask = 16;
// Each piece fills its tables afresh, so it needs this much more work for each of their bytes.
constexpr double kWorkPerLocalByte = 32;

double work_of(const Kernel& kernel) {
  double work = 0;
  for (const ExprId id : live_exprs(kernel)) {
    work += kernel.volume(kernel[id].axes | kernel[id].bound) * cost_of(kernel[id]);
  }
  for (const Effect& effect : kernel.effects) work += 3 * kernel.volume(effect.axes);
  return work;
}

}  // namespace

Pieces::Pieces(const Kernel& kernel, const Schedule& schedule) {
  for (const AxisId axis :
       std::span(schedule.order).first(static_cast<size_t>(schedule.parallel_count))) {
    line_ = kernel.axis(axis).extent;
    points_ *= line_;
    grain_ =
        has_axis(schedule.vector_axes, axis) ? std::max<int64_t>(schedule.width(), kCacheLine) : 1;
  }
  const int64_t grains = ceil_div(line_, grain_) * (points_ / line_);
  const auto how_many = [&, work = work_of(kernel)](double each) {
    return static_cast<int>(
        std::clamp(work / each, 1.0, std::min(static_cast<double>(grains), kMostPieces)));
  };
  most_tasks_ = how_many(kWorkPerTask);
  most_pieces_ =
      how_many(kWorkPerTask + kWorkPerLocalByte * static_cast<double>(schedule.local_bytes));
}

int Pieces::for_each_of(int tasks) const {
  return tasks == 1 ? 1 : std::clamp(most_pieces_ / tasks, 1, kMostPiecesPerTask);
}

int64_t Pieces::start(int piece, int pieces) const {
  if (piece == 0 || piece == pieces) return piece == 0 ? 0 : points_;
  const int64_t point = points_ / pieces * piece + points_ % pieces * piece / pieces;
  return point - point % line_ % grain_;
}

}  // namespace spotweld::cpu
