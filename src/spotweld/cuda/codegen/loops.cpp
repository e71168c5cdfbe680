// Every thread of a block reaches every fold and barrier. One that has no point to visit goes along
// with none of its lanes live, and skips only the innermost loops, which have neither.
#include "spotweld/cuda/codegen/loops.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "spotweld/cuda/codegen/expressions.h"
#include "spotweld/cuda/codegen/functions.h"
#include "spotweld/support/error.h"
#include "spotweld/support/layout.h"

namespace spotweld::cuda {
namespace {

// The additions that one float32 total takes before its rounding errors would pass eager's.
constexpr double kLongSum = 64;

/// The number that these bits of threadIdx.x make.
std::string member(Bits bits) {
  if (bits.count() == 0) return "0";
  if (bits.low == 0) return fmt::format("(thread & {})", bits.threads() - 1);
  return fmt::format("(thread >> {} & {})", bits.low, bits.threads() - 1);
}

class LoopEmitter {
 public:
  LoopEmitter(const Kernel& kernel, const Schedule& schedule, std::span<const Tally> tallies,
              Writer& out, Arguments& arguments)
      : kernel_(kernel),
        schedule_(schedule),
        out_(out),
        values_(kernel, schedule, tallies, out, arguments) {}

  Grid run() {
    int64_t teams = 1;
    for (const AxisId axis : schedule_.rows) teams *= schedule_.steps(kernel_, axis);
    const int per_block = schedule_.tile ? 1 : schedule_.threads / schedule_.team.threads();
    out_.define("Index", "thread", "threadIdx.x");
    if (schedule_.tile) {
      enter_tile(*schedule_.tile);
    } else {
      enter_row(teams, per_block);
    }
    emit_body(0, schedule_.team);

    int threads = schedule_.threads;
    if (teams < per_block && (schedule_.team.low == 0 || schedule_.team.count() == 0))
      threads = static_cast<int>(round_up(teams * schedule_.team.threads(), kWarp));
    return {{}, blocks_for(teams, per_block), threads, shared_bytes_};
  }

 private:
  /// A reduction in progress.
  struct Total {
    std::string text;
    DType dtype;
    Bits folded;  ///< The threads that each hold a part.
  };

  std::string extent(AxisId axis) {
    return values_.index_number(kernel_.axis(axis).extent, "extent", axis);
  }

  std::string end_of(AxisId axis) {
    const ExprId limit = kernel_.axis(axis).limit;
    return limit == kNoExpr ? extent(axis) : "(Index)" + values_.value(limit);
  }

  std::string steps(AxisId axis) {
    return values_.index_number(schedule_.steps(kernel_, axis), "steps", axis);
  }

  /// Takes a number apart into the step that it stands for along each row axis.
  Table<std::string> find_steps(std::string rest) {
    Table<std::string> found(kernel_.axis_count());
    for (size_t depth = schedule_.rows.size(); depth-- > 0;) {
      const AxisId axis = schedule_.rows[depth];
      found[axis] = rest;
      if (depth == 0) break;
      const std::string outer = out_.define(
          "Index", fmt::format("outside{}", axis),
          schedule_.is_narrow
              ? values_.quotient("(u32)" + rest, schedule_.steps(kernel_, axis), "per", axis)
              : rest + " / " + steps(axis));
      found[axis] = out_.define("Index", fmt::format("step{}", axis),
                                fmt::format("{} - {} * {}", rest, outer, steps(axis)));
      rest = outer;
    }
    return found;
  }

  void enter_row(int64_t teams, int per_block) {
    const Bits team = schedule_.team;
    const std::string count = values_.index_number(teams, "teams", 0);
    std::string row =
        out_.define("Index", "team",
                    fmt::format("(Index)blockIdx.x * {} + {}", per_block,
                                team.count() == 0 ? "thread"
                                : team.low == 0   ? fmt::format("(thread >> {})", team.high)
                                                  : member({0, team.low})));
    if (team.count() == 0) {
      out_.line(fmt::format("if (team >= {}) return;", count));
    } else {
      values_.move_to({.live = out_.define("u32", "has_row", "team < " + count)});
      row = out_.define("Index", "row", "has_row ? team : 0");
    }
    const Table<std::string> found = find_steps(row);
    const Lanes& lanes = schedule_.row_lanes;
    for (const AxisId axis : schedule_.rows) {
      if (axis != lanes.axis) values_.place(axis, found[axis]);
    }
    if (lanes.count == 1) return;
    const std::string& step = found[lanes.axis];
    enter_lanes(lanes, 1, "row_lanes",
                lanes.are_adjacent ? fmt::format("{} * {}", step, lanes.count) : step,
                extent(lanes.axis));
  }

  /// Puts the thread at `batch` steps of lanes along an axis. `first` is each step's first
  /// position.
  void enter_lanes(const Lanes& lanes, int batch, const std::string& name, const std::string& first,
                   const std::string& end) {
    const Points& outer = values_.points();
    const Copies each_step{batch, 1};
    const Copies each_lane{batch, lanes.count};
    const std::string start = out_.define("Index", name + "_first", first, each_step);
    const std::string pitch = lanes.are_adjacent ? "" : steps(lanes.axis);
    const Axis& axis = kernel_.axis(lanes.axis);
    // Only one axis has lanes at a time, so of two masks one is a single bit.
    std::string mask;
    if (lanes.count == 1) {
      mask = fmt::format("{} < {} ? {} : 0", start, end, outer.live);
    } else if (axis.limit == kNoExpr && axis.extent % lanes.count == 0) {
      mask =
          fmt::format("{} && {} < {} ? {:#x} : 0", outer.live, start, end, (1 << lanes.count) - 1);
    } else {
      mask = fmt::format("{} ? lanes_before<{}>({}, {}{}) : 0", outer.live, lanes.count, end, start,
                         pitch.empty() ? "" : ", " + pitch);
    }
    const std::string live = out_.define("u32", name, mask, each_step);
    const std::string position =
        lanes.count == 1 ? start : start + (pitch.empty() ? " + j" : " + j * " + pitch);
    values_.place(
        lanes.axis,
        out_.define("Index", name + "_at",
                    fmt::format("{} ? {} : 0", Expressions::is_live(live, each_lane), position),
                    each_lane));
    values_.move_to({lanes.count > 1 ? lanes : outer.lanes, lanes.axis, batch, live});
  }

  /// A thread reads its lanes across the tile, and then works on lanes along it.
  void enter_tile(const Tile& tile) {
    const Lanes along = schedule_.row_lanes;
    const Table<std::string> found = find_steps(out_.define("Index", "tile", "blockIdx.x"));
    for (const AxisId axis : schedule_.rows) values_.place(axis, found[axis]);
    out_.define("Index", "line", fmt::format("thread / {}", Tile::kThreadsAlong));
    out_.define("Index", "column",
                fmt::format("thread % {} * {}", Tile::kThreadsAlong, along.count));
    const auto enter = [&](AxisId lines, AxisId columns) {
      const auto from_corner = [&](AxisId axis, std::string_view offset) {
        return fmt::format("{} * {} + {}", found[axis], tile.edge, offset);
      };
      enter_lanes({lines}, 1, "lines", from_corner(lines, "line"), extent(lines));
      enter_lanes({columns, along.count}, 1, "columns", from_corner(columns, "column"),
                  extent(columns));
    };
    std::map<ExprId, std::string> squares;
    for (const ExprId id : tile.loads) {
      const std::string_view type = register_type(kernel_[id].dtype);
      squares[id] = fmt::format("shared_at<{}>({})", type, shared_bytes_);
      shared_bytes_ += tile.bytes_for(kernel_[id].dtype);
    }
    const Copies lanes{1, along.count};
    out_.block("", [&] {
      values_.scope([&] {
        enter(along.axis, tile.across);
        for (const ExprId id : tile.loads) values_.load(id);
        for (const ExprId id : tile.loads) {
          out_.line(fmt::format("{}[line * {} + column + j] = {};", squares[id], tile.pitch(),
                                values_.value(id)),
                    lanes);
        }
      });
    });
    out_.line("__syncthreads();");
    enter(tile.across, along.axis);
    for (const ExprId id : tile.loads) {
      values_.define(
          id, out_.define(register_type(kernel_[id].dtype), fmt::format("v{}", id),
                          fmt::format("{}[(column + j) * {} + line]", squares[id], tile.pitch()),
                          lanes));
    }
  }

  /// The threads that differ only in the `spare` bits all do this body alike.
  void emit_body(int id, Bits spare) {
    const Loop& loop = schedule_.nest[id];
    // Only a loop inside another over the same axis must compute a known value again.
    const bool may_reuse = schedule_.is_resident || id == 0 || loop.row >= 0;
    std::vector<ExprId> run;
    bool has_waited = false;
    for (const auto [kind, number] : loop.body) {
      if (kind == Statement::Kind::Compute) {
        if (!may_reuse || !values_.is_known(number)) run.push_back(number);
        continue;
      }
      values_.compute(std::exchange(run, {}));
      if (kind == Statement::Kind::Loop) {
        emit_loop(number, spare);
      } else if (kind == Statement::Kind::Accumulate) {
        accumulate(number);
      } else {
        ensure(kind == Statement::Kind::Effect, "only a CPU's schedules stage values");
        if (kernel_.effects[static_cast<size_t>(number)].overwrites &&
            !std::exchange(has_waited, true))
          wait_for_team(spare);
        const std::string& live = values_.points().live;
        values_.perform(number, spare.count() == 0
                                    ? live
                                    : fmt::format("({} == 0 ? {} : 0)", member(spare), live));
      }
    }
    values_.compute(std::move(run));
  }

  void emit_loop(int id, Bits spare) {
    const Loop& loop = schedule_.nest[id];
    if (loop.row >= 0) return emit_body(id, spare);
    // A reduction may be needed afresh, at other positions, inside a pass that is adding it up.
    std::map<ExprId, Total> unfinished;
    for (const ExprId reduction : loop.completes) unfinished.insert(totals_.extract(reduction));
    for (const ExprId reduction : loop.completes) begin_reduction(reduction, id);
    if (schedule_.is_resident) {
      emit_resident_pass(id);
    } else {
      if (overwrites(id)) wait_for_team(spare);
      values_.scope([&] { emit_steps(id, spare); });
    }
    for (const ExprId reduction : loop.completes) finish_reduction(reduction);
    for (const auto& [reduction, total] : unfinished) totals_[reduction] = total;
  }

  /// The positions of a batch, for the thread at `base`.
  void enter_batch(int id, const std::string& base) {
    const Share& share = schedule_.shares[id];
    const AxisId axis = schedule_.nest[id].axis;
    const int stride = share.threads.threads() * share.lanes.count;
    enter_lanes({axis, share.lanes.count}, share.batch, fmt::format("pass{}", id),
                share.batch > 1 ? fmt::format("{} + k * {}", base, stride) : base, end_of(axis));
  }

  std::string first_of(const Share& share) const {
    return member(share.threads) +
           (share.lanes.count > 1 ? fmt::format(" * {}", share.lanes.count) : "");
  }

  /// No loop and no scope, so the values of one pass are still there for the next.
  void emit_resident_pass(int id) {
    const Points row = values_.points();
    if (!resident_) {
      enter_batch(id, first_of(schedule_.shares[id]));
      resident_ = values_.points();
    }
    values_.move_to(*resident_);
    emit_body(id, {});
    values_.move_to(row);
  }

  void emit_steps(int id, Bits spare) {
    const Share& share = schedule_.shares[id];
    const AxisId axis = schedule_.nest[id].axis;
    const std::string base = fmt::format("base{}", id);
    const bool is_innermost = inner_loops(schedule_.nest[id]).empty();
    const std::string first = is_innermost ? first_of(share) : "0";
    const std::string end = is_innermost ? end_of(axis) : extent(axis);
    const std::string has_work = is_innermost ? values_.points().live + " && " : "";
    // Batches have done the unrolling, and more of it would only cost registers.
    out_.line("#pragma unroll 1");
    out_.block(fmt::format("for (Index {0} = {1}; {2}{0} < {3}; {0} += {4})", base, first, has_work,
                           end, share.threads.threads() * share.lanes.count * share.batch),
               [&] {
                 enter_batch(id, is_innermost ? base : base + " + " + member(share.threads));
                 emit_body(id, {spare.low, share.threads.low});
               });
  }

  bool overwrites(int id) const {
    return std::ranges::any_of(schedule_.nest[id].body, [&](const Statement& statement) {
      if (statement.kind == Statement::Kind::Loop) return overwrites(statement.id);
      return statement.kind == Statement::Kind::Effect &&
             kernel_.effects[static_cast<size_t>(statement.id)].overwrites;
    });
  }

  /// Another thread of the team may not yet have read what this one is about to overwrite.
  void wait_for_team(Bits spare) {
    if (spare.count() > 0) out_.line(spare.high > kWarpBits ? "__syncthreads();" : "__syncwarp();");
  }

  void begin_reduction(ExprId id, int loop) {
    const ExprNode& node = kernel_[id];
    int innermost = loop;
    for (int next = loop; next >= 0;) {
      innermost = std::exchange(next, -1);
      for (const int inner : inner_loops(schedule_.nest[innermost])) {
        const Loop& candidate = schedule_.nest[inner];
        if (std::ranges::count(candidate.carries, id) > std::ranges::count(candidate.completes, id))
          next = inner;
      }
    }
    const Bits folded{schedule_.shares[innermost].threads.low, schedule_.shares[loop].threads.high};
    const bool is_long = node.fn == Fn::Add && node.dtype == DType::F32 &&
                         kernel_.volume(node.bound) > kLongSum * folded.threads();
    const DType dtype = is_long ? DType::F64 : node.dtype;
    const Copies copies = values_.copies_of(node.axes);
    const std::string text = out_.declare(register_type(dtype), fmt::format("total{}", id), copies);
    out_.line(fmt::format("{} = {};", text, literal(identity_of(node.fn, dtype))), copies);
    totals_[id] = {text, dtype, folded};
  }

  void accumulate(ExprId id) {
    const ExprNode& node = kernel_[id];
    const Total& total = totals_.at(id);
    const Copies copies = values_.copies_of(node.axes | node.bound);
    out_.line(fmt::format("if ({}) {} = {};", Expressions::is_live(values_.points().live, copies),
                          total.text,
                          call_text(node.fn, total.dtype, total.dtype,
                                    std::array{total.text, values_.value(node.operands[0])})),
              copies);
  }

  void finish_reduction(ExprId id) {
    const ExprNode& node = kernel_[id];
    const Total& total = totals_.at(id);
    const int lanes = values_.copies_of(node.axes).lanes;
    if (total.folded.count() > 0) {
      out_.line(fmt::format(
          "fold<{0}, {1}, {2}>({3}total{4}, []({5} x, {5} y) -> {5} {{ return {6}; }});",
          total.folded.low, total.folded.high, lanes, lanes > 1 ? "" : "&", id,
          register_type(total.dtype),
          call_text(node.fn, total.dtype, total.dtype, std::array<std::string, 2>{"x", "y"})));
      if (total.folded.high > kWarpBits)
        shared_bytes_ = std::max(shared_bytes_, schedule_.threads * lanes * byte_size(total.dtype));
    }
    values_.define(id, total.dtype == node.dtype ? total.text : "(f32)" + total.text);
  }

  const Kernel& kernel_;
  const Schedule& schedule_;
  Writer& out_;
  Expressions values_;
  std::map<ExprId, Total> totals_;
  std::optional<Points> resident_;
  int shared_bytes_ = 0;
};

}  // namespace

int blocks_for(int64_t count, int per_block) {
  const int64_t blocks = ceil_div(count, per_block);
  if (blocks > std::numeric_limits<int>::max())
    fail(ErrorKind::Unsupported, "a CUDA kernel would need {} blocks", blocks);
  return static_cast<int>(blocks);
}

Grid emit_loops(const Kernel& kernel, const Schedule& schedule, std::span<const Tally> tallies,
                Writer& out, Arguments& arguments) {
  return LoopEmitter(kernel, schedule, tallies, out, arguments).run();
}

}  // namespace spotweld::cuda
