#include "spotweld/cuda/codegen/schedule.h"

#include <algorithm>
#include <limits>

#include "spotweld/cuda/codegen/lanes.h"
#include "spotweld/kernel/analysis.h"
#include "spotweld/kernel/rewrite.h"
#include "spotweld/kernel/staging.h"
#include "spotweld/support/error.h"

namespace spotweld::cuda {
namespace {

constexpr int kBlockBits = 8;
// A larger block leaves each thread 128 registers, which only a light kernel fits in.
constexpr int kLargeBlockBits = 9;
constexpr int kLightRegisters = 8;
// Eight threads of a warp read one whole line of a column's neighbours.
constexpr int kLeastRowBits = 3;
// A thread that loads four steps at once hides the memory's latency.
constexpr int kBatchBits = 2;
constexpr int kBatchRegisters = 32;
constexpr int kResidentRegisters = 72;
constexpr int kMostResidentPoints = 32;
constexpr int kMostResidentWork = 4096;
constexpr int kMostLanesInPasses = 8;
constexpr int64_t kLeastTileSide = 16;
constexpr double kShortPass = 64;
constexpr size_t kMostUnrolledExprs = 600;
// One thread makes so many additions in a row in the time that a tally's launches take.
constexpr double kShortScatter = 32;
// A kernel of so few points takes no longer than its launch, however it is scheduled.
constexpr double kTinyKernel = 256;

/// A window's side, or the places that one point reads or adds to.
std::optional<AxisId> short_axis(const Kernel& kernel) {
  const std::vector<ExprId> live = live_exprs(kernel);
  AxisSet candidates = colliding_axes(kernel);
  AxisSet in_long_passes = 0;
  for (const ExprId id : live) {
    const AxisSet bound = kernel[id].bound;
    (kernel.volume(bound) <= kShortPass ? candidates : in_long_passes) |= bound;
  }
  for (const AxisId axis : members(candidates & ~in_long_passes)) {
    const int64_t extent = kernel.axis(axis).extent;
    const auto copied =
        std::ranges::count_if(live, [&](ExprId id) { return has_axis(kernel[id].axes, axis); });
    if (extent <= kMostTaps && is_plain(kernel, axis) &&
        live.size() + static_cast<size_t>((extent - 1) * copied) <= kMostUnrolledExprs)
      return axis;
  }
  return std::nullopt;
}

void unroll_short_axes(Kernel& kernel) {
  while (const std::optional<AxisId> axis = short_axis(kernel)) unroll_axis(kernel, *axis);
}

bool fits_32_bits(const Kernel& kernel) {
  // Half of the range, since idle threads count a little past the end of an axis.
  constexpr double kMost = std::numeric_limits<int32_t>::max() / 2.0;
  const auto fits = [&](const Index& index) {
    double reach = std::abs(static_cast<double>(index.offset()));
    for (const Index::Term& term : index.terms()) {
      const ExprNode& atom = kernel[term.atom];
      const int64_t steps = atom.kind == ExprKind::Axis ? kernel.axis(atom.id).extent - 1 : 0;
      reach += std::abs(static_cast<double>(term.coefficient)) *
               static_cast<double>(std::max<int64_t>(steps, 1));
    }
    return reach < 2 * kMost;
  };
  const auto is_short = [&](AxisId axis) { return kernel.volume(axis_set(axis)) < kMost; };
  return kernel.volume(row_axes(kernel)) < kMost &&
         std::ranges::all_of(members(used_axes(kernel)), is_short) &&
         std::ranges::all_of(kernel.effects, fits, &Effect::index) &&
         std::ranges::all_of(live_exprs(kernel), [&](ExprId id) { return fits(kernel[id].index); });
}

class Scheduler {
 public:
  Scheduler(Kernel& kernel, const Properties& device)
      : kernel_(kernel),
        device_(device),
        capacity_(int64_t{device.multiprocessors} * device.threads_per_multiprocessor),
        is_tiny_(kernel.volume(used_axes(kernel)) <= kTinyKernel && count_adds(kernel) == 0 &&
                 !live_exprs(kernel, ExprKind::Reduce).empty()) {}

  Schedule run() {
    if (!is_tiny_) unroll_short_axes(kernel_);
    schedule_.is_narrow = fits_32_bits(kernel_);
    order_ = memory_order(kernel_);
    rows_ = row_axes(kernel_);
    schedule_.name = scatter() ? "scatter" : transpose() ? "transpose" : by_rows();
    return std::move(schedule_);
  }

 private:
  /// A thread owns the addresses that no other can reach, and adds to them in order. Where that
  /// would leave the device idle, every point has a thread and the sums are tallied.
  bool scatter() {
    if (count_adds(kernel_) == 0) return false;
    const AxisSet colliding = colliding_axes(kernel_);
    schedule_.has_tallies = kernel_.volume(colliding) > kShortScatter &&
                            std::ranges::none_of(kernel_.effects, &Effect::replaces) &&
                            4 * kernel_.volume(rows_ & ~colliding) < static_cast<double>(capacity_);
    if (!schedule_.has_tallies) rows_ &= ~colliding;
    nest_loops();
    // Atomics and sums in memory take one element each, so neighbours belong in one warp.
    if (!has_passes()) schedule_.row_lanes = spread_lanes(kernel_, schedule_.rows);
    form_teams(0, false);
    return true;
  }

  /// Loads that run across the largest store go through shared memory.
  bool transpose() {
    if (used_axes(kernel_) != rows_ || !live_exprs(kernel_, ExprKind::Reduce).empty()) return false;
    const Effect& store = *std::ranges::max_element(kernel_.effects, {}, [](const Effect& effect) {
      return effect.writes() ? byte_size(effect.dtype) : 0;
    });
    const auto is_long = [&](AxisId axis) { return kernel_.axis(axis).extent >= kLeastTileSide; };
    const auto along = std::ranges::find_if(order_, [&](AxisId axis) {
      return is_long(axis) && stride_along(kernel_, store.index, axis) == 1;
    });
    if (along == order_.end()) return false;
    for (const AxisId across : order_) {
      if (!is_long(across) || !take_tile(across, *along)) continue;
      std::rotate(along, along + 1, order_.end());
      nest_loops();
      return true;
    }
    return false;
  }

  bool take_tile(AxisId across, AxisId along) {
    int widest = 2;
    for (const Access& access : accesses(kernel_))
      widest = std::max(widest, byte_size(access.dtype));
    const int lanes = kVectorBytes / widest;
    Tile tile{across, Tile::kThreadsAlong * lanes};
    if (load_registers(kernel_, along) * lanes > kResidentRegisters) return false;
    int bytes = 0;
    for (const ExprId id : live_exprs(kernel_, ExprKind::Load)) {
      const ExprNode& load = kernel_[id];
      const auto is_axis = [&](const Index::Term& term) {
        return kernel_[term.atom].kind == ExprKind::Axis;
      };
      if (!is_transposed(kernel_, load, across, along) ||
          !std::ranges::all_of(load.index.terms(), is_axis))
        continue;
      bytes += tile.bytes_for(load.dtype);
      if (bytes <= device_.shared_bytes_per_block) tile.loads.push_back(id);
    }
    if (tile.loads.empty()) return false;
    schedule_.row_lanes = {along, lanes};
    schedule_.threads = Tile::kThreadsAlong * tile.edge;
    schedule_.tile = std::move(tile);
    return true;
  }

  std::string_view by_rows() {
    const std::optional<AxisId> innermost =
        order_.empty() ? std::nullopt : std::optional(order_.back());
    nest_loops();
    const bool is_inner = innermost && !has_axis(rows_, *innermost) && !rows_overlap(*innermost);
    if (is_tiny_) {
      give_each_row_a_warp();
    } else {
      if (is_inner) {
        choose_pass_lanes();
      } else {
        choose_row_lanes();
      }
      form_teams(team_bits(is_inner), is_inner);
    }
    if (revisits_rows(kernel_)) return "persistent";
    if (live_exprs(kernel_, ExprKind::Reduce).empty()) return "pointwise";
    return is_inner || is_tiny_ ? "inner reduction" : "outer reduction";
  }

  /// Whether the next row reads nearly what this one does, as a pooling window's neighbour does.
  bool rows_overlap(AxisId innermost) const {
    if (schedule_.rows.empty()) return false;
    int64_t farthest = 0;
    for (const Access& access : accesses(kernel_)) {
      if (!has_axis(access.axes, innermost)) continue;
      const auto stride = stride_along(kernel_, access.index, schedule_.rows.back());
      if (!stride) return false;
      farthest = std::max(farthest, std::abs(*stride));
    }
    return farthest > 0 && farthest <= kShortStride;
  }

  /// Nothing here depends on a size, so all tiny sizes share their code.
  void give_each_row_a_warp() {
    schedule_.threads = 1 << kBlockBits;
    schedule_.team = {0, kWarpBits};
    for (Share& share : schedule_.shares) share.threads = {kWarpBits, kWarpBits};
    for_each_leaf([&](int id, AxisId /*axis*/) { schedule_.shares[id].threads = schedule_.team; });
  }

  void choose_pass_lanes() {
    for_each_leaf([&](int id, AxisId axis) {
      schedule_.shares[id].lanes = adjacent_lanes(kernel_, axis, kMostLanesInPasses);
    });
  }

  void choose_row_lanes() {
    if (schedule_.rows.empty()) return;
    const AxisId axis = schedule_.rows.back();
    const auto runs_again = [&](const Loop& loop) { return loop.row < 0 && loop.axis == axis; };
    if (std::ranges::any_of(schedule_.nest, runs_again)) return;
    schedule_.row_lanes =
        adjacent_lanes(kernel_, axis, has_passes() ? kMostLanesInPasses : kVectorBytes);
    // A pass has loads enough in flight without them.
    if (schedule_.row_lanes.count == 1 && !has_passes())
      schedule_.row_lanes = spread_lanes(kernel_, schedule_.rows);
  }

  /// Enough threads for each row to fill the device, and to hold the row if it is read again.
  int team_bits(bool is_inner) {
    int64_t teams = 1;
    for (const AxisId axis : schedule_.rows) teams *= schedule_.steps(kernel_, axis);
    int wanted = 0;
    int registers = 0;
    for (const int id : passes_) wanted = std::max(wanted, bits_wanted(id));
    for_each_leaf([&](int /*id*/, AxisId axis) {
      registers = std::max(registers, load_registers(kernel_, axis));
    });
    row_bits_ = is_inner ? 0 : std::min(kLeastRowBits, bits_for(teams));
    const int most = std::min(registers <= kLightRegisters ? kLargeBlockBits : kBlockBits,
                              bits_for(device_.threads_per_block)) -
                     row_bits_;

    int bits = is_inner ? std::min(std::max(wanted - kBatchBits, std::min(wanted, kWarpBits)),
                                   std::min(kBlockBits, most))
                        : 0;
    const int useful = std::min(most, is_inner ? wanted : wanted - kBatchBits);
    while (bits < useful && 2 * (teams << bits) <= capacity_) ++bits;

    if (const int batch = most_resident_steps(); batch > 0) {
      const int needed = bits_for(ceil_div(steps_of(passes_[0]), batch));
      schedule_.is_resident = needed <= most;
      if (schedule_.is_resident) bits = std::max(bits, needed);
    }
    return bits;
  }

  /// How many steps of a row a thread could keep in registers; none unless all passes are alike.
  int most_resident_steps() const {
    const LoopNest& nest = schedule_.nest;
    if (passes_.size() < 2) return 0;
    const AxisId axis = nest[passes_[0]].axis;
    Table<int> computed_in(kernel_.size(), -1);
    Table<char> is_kept(kernel_.size());
    int kept = 0;
    int most_loaded = 1;
    for (const int pass : passes_) {
      if (nest[pass].axis != axis || has_axis(rows_, axis) || !inner_loops(nest[pass]).empty())
        return 0;
      const auto registers_of = [&](ExprId id) {
        return byte_size(kernel_[id].dtype) == 8 ? 2 : 1;
      };
      const auto use = [&](ExprId id) {
        if (computed_in[id] >= 0 && computed_in[id] != pass && std::exchange(is_kept[id], 1) == 0)
          kept += registers_of(id);
      };
      int loaded = 0;
      for (const auto [kind, id] : nest[pass].body) {
        if (kind == Statement::Kind::Effect) {
          kernel_.effects[static_cast<size_t>(id)].for_each_input(use);
        } else if (kind == Statement::Kind::Accumulate || computed_in[id] < 0) {
          kernel_[id].for_each_input(use);
          if (kind == Statement::Kind::Compute) computed_in[id] = pass;
          if (kernel_[id].kind == ExprKind::Load) loaded += registers_of(id);
        }
      }
      most_loaded = std::max(most_loaded, loaded);
    }
    const int points = std::min({kResidentRegisters / (kept + most_loaded), kMostResidentPoints,
                                 kMostResidentWork / work_along(kernel_, axis)});
    return points / lanes_in(passes_[0]);
  }

  void form_teams(int bits, bool is_inner) {
    const int block_bits = std::max(kBlockBits, bits + row_bits_);
    schedule_.threads = 1 << block_bits;
    schedule_.team = is_inner ? Bits{0, bits} : Bits{block_bits - bits, block_bits};
    for (const int id : passes_) share_out(id, schedule_.team);
  }

  /// The loops inside have the first claim, since they are the nearer in memory.
  void share_out(int id, Bits free) {
    Share& share = schedule_.shares[id];
    const std::vector<int> inner = inner_loops(schedule_.nest[id]);
    if (inner.empty()) {
      share.threads = free;
      const int64_t steps = ceil_div(steps_of(id), free.threads());
      const int registers = std::max(1, load_registers(kernel_, schedule_.nest[id].axis));
      const int room = std::clamp(kBatchRegisters / (registers * lanes_in(id)), 1, 1 << kBatchBits);
      share.batch =
          static_cast<int>(schedule_.is_resident ? steps : std::min<int64_t>(steps, room));
      return;
    }
    const int own = bits_for(steps_of(id));
    const int taken = std::clamp(free.count() - (bits_wanted(id) - own), 0, own);
    share.threads = {free.high - taken, free.high};
    for (const int loop : inner) share_out(loop, {free.low, free.high - taken});
  }

  /// The size of team at which each thread would take one step.
  int bits_wanted(int id) const {
    int inside = 0;
    for (const int loop : inner_loops(schedule_.nest[id]))
      inside = std::max(inside, bits_wanted(loop));
    return bits_for(steps_of(id)) + inside;
  }

  int64_t steps_of(int id) const {
    return ceil_div(kernel_.axis(schedule_.nest[id].axis).extent, schedule_.shares[id].lanes.count);
  }

  int lanes_in(int id) const {
    return schedule_.shares[id].lanes.count * schedule_.row_lanes.count;
  }

  bool has_passes() const { return !passes_.empty(); }

  template <typename Visit>
  void for_each_leaf(Visit visit) const {
    for (int id = 1; id < schedule_.nest.count(); ++id) {
      const Loop& loop = schedule_.nest[id];
      if (loop.row < 0 && inner_loops(loop).empty()) visit(id, loop.axis);
    }
  }

  void nest_loops() {
    const auto is_row = [&](AxisId axis) { return has_axis(rows_, axis); };
    const auto passes = std::ranges::stable_partition(order_, is_row);
    schedule_.rows.assign(order_.begin(), passes.begin());
    for (const AxisId axis : schedule_.rows)
      ensure(kernel_.axis(axis).limit == kNoExpr, "a GPU's rows are not ragged");
    schedule_.nest = build_loop_nest(kernel_, order_, static_cast<int>(schedule_.rows.size()));
    schedule_.shares = Table<Share>(schedule_.nest.count());
    for (int id = 0; id < schedule_.nest.count(); ++id) {
      if (id > 0 && schedule_.nest[id].row < 0) continue;
      for (const int inner : inner_loops(schedule_.nest[id])) {
        if (schedule_.nest[inner].row < 0) passes_.push_back(inner);
      }
    }
  }

  Kernel& kernel_;
  const Properties& device_;
  int64_t capacity_;  // The threads that the device runs at once.
  bool is_tiny_;
  Schedule schedule_;
  std::vector<AxisId> order_;
  AxisSet rows_ = 0;
  std::vector<int> passes_;  // The loops directly inside a row.
  int row_bits_ = 0;         // A block has at least so many bits for its rows.
};

}  // namespace

int bits_for(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1)));
}

std::vector<int> inner_loops(const Loop& loop) {
  std::vector<int> loops;
  for (const Statement& statement : loop.body) {
    if (statement.kind == Statement::Kind::Loop) loops.push_back(statement.id);
  }
  return loops;
}

int Tile::bytes_for(DType dtype) const {
  return static_cast<int>(round_up(
      int64_t{edge} * pitch() * byte_size(is_half(dtype) ? DType::F32 : dtype), kVectorBytes));
}

int64_t Schedule::steps(const Kernel& kernel, AxisId axis) const {
  const bool is_tiled = tile && (axis == tile->across || axis == row_lanes.axis);
  const int length = is_tiled ? tile->edge : axis == row_lanes.axis ? row_lanes.count : 1;
  return ceil_div(kernel.axis(axis).extent, length);
}

Schedule schedule_kernel(Kernel& kernel, const Properties& device) {
  return Scheduler(kernel, device).run();
}

}  // namespace spotweld::cuda
