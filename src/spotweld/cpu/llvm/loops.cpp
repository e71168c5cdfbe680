#include "spotweld/cpu/llvm/loops.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "spotweld/cpu/llvm/expressions.h"
#include "spotweld/cpu/llvm/functions.h"
#include "spotweld/cpu/llvm/random.h"
#include "spotweld/kernel/loop_nest.h"
#include "spotweld/kernel/staging.h"

namespace spotweld::cpu {
namespace {

// The additions that each float32 total takes before it moves to float64.
constexpr int64_t kSumBlock = 16;

/// A reduction in progress.
struct Totals {
  std::vector<Reg> running;
  /// For a blocked sum: what the finished blocks add up to, in float64.
  std::vector<Reg> settled;
  /// Whether the lanes belong to one result, or each to its own.
  bool shares_lanes;
};

class LoopEmitter {
 public:
  LoopEmitter(Builder& b, const Kernel& kernel, const Schedule& schedule)
      : b_(b),
        kernel_(kernel),
        schedule_(schedule),
        nest_(build_loop_nest(kernel, schedule.order, schedule.row_count)),
        values_(b, kernel, schedule, {b.argument(0), b.argument(1), b.argument(2), b.argument(3)}),
        random_(b, kernel, schedule, values_),
        starts_(schedule.parallel_count) {}

  void run() {
    Reg rest = b_.argument(4);
    points_left_ = b_.sub(b_.argument(5), rest);
    for (int row = schedule_.parallel_count; row-- > 0;) {
      Reg extent = values_.end_of(schedule_.order[static_cast<size_t>(row)]);
      starts_[row] = row == 0 ? rest : LLVMBuildURem(b_, rest, extent, "");
      if (row > 0) rest = LLVMBuildUDiv(b_, rest, extent, "");
    }
    emit_body(nest_[0]);
    // Streaming stores are not ordered by the threads' own synchronisation.
    if (std::ranges::any_of(kernel_.effects, &Effect::streams)) {
      LLVMBuildFence(b_, LLVMAtomicOrderingSequentiallyConsistent, 0, "");
    }
    LLVMBuildRetVoid(b_);
  }

 private:
  void emit_body(const Loop& loop) {
    std::vector<const Effect*> effects;
    for (const Statement& statement : loop.body) {
      switch (statement.kind) {
        case Statement::Kind::Compute:
          if (!random_.compute(statement.id)) values_.compute(statement.id);
          break;
        case Statement::Kind::Loop: emit_loop(nest_[statement.id]); break;
        case Statement::Kind::Accumulate: accumulate(statement.id); break;
        case Statement::Kind::Save: values_.save(statement.id); break;
        case Statement::Kind::Transpose: values_.fill_tile(statement.id); break;
        case Statement::Kind::Effect:
          effects.push_back(&kernel_.effects[static_cast<size_t>(statement.id)]);
          break;
      }
    }
    values_.perform(effects);
  }

  void emit_loop(const Loop& loop) {
    if (loop.row >= 0 && loop.row < schedule_.parallel_count) return emit_shared_loop(loop);
    // A reduction may be needed afresh, at other positions, inside a pass that is adding it up.
    std::map<ExprId, Totals> unfinished;
    for (const ExprId id : loop.completes) unfinished.insert(totals_.extract(id));
    for (const ExprId id : loop.completes) begin_reduction(id);
    emit_range(loop, b_.i64(0), values_.end_of(loop.axis));
    for (const ExprId id : loop.completes) finish_reduction(id);
    totals_.merge(unfinished);
  }

  /// A task's first point is anywhere in the parallel loops. Each of them starts there once, from 0
  /// afterwards, and stops when the task's points are used up.
  void emit_shared_loop(const Loop& loop) {
    Reg first = std::exchange(starts_[loop.row], b_.i64(0));
    Reg end = values_.end_of(loop.axis);
    if (loop.row + 1 == schedule_.parallel_count) {
      end = b_.min(end, b_.add(first, points_left_));
      points_left_ = b_.sub(points_left_, b_.sub(end, first));
      return emit_range(loop, first, end);
    }
    Variables variables{&points_left_};
    for (int inner = loop.row + 1; inner < schedule_.parallel_count; ++inner)
      variables.push_back(&starts_[inner]);
    b_.loop(
        first, 1, variables,
        [&](Reg at) { return b_.bit_and(b_.less(at, end), b_.less(b_.i64(0), points_left_)); },
        [&](Reg at) { emit_step(loop, at, values_.step()); });
  }

  void emit_step(const Loop& loop, Reg at, const VectorStep& step) {
    values_.inside(loop.axis, at, step, [&] { emit_body(loop); });
  }

  void emit_range(const Loop& loop, Reg first, Reg end) {
    Variables variables;
    for (const ExprId id : loop.carries) {
      for (Reg& total : totals_.at(id).running) variables.push_back(&total);
      for (Reg& total : totals_.at(id).settled) variables.push_back(&total);
    }
    if (!has_axis(schedule_.vector_axes, loop.axis) && !fills_by_lanes(loop)) {
      return emit_steps(loop, first, end, 1, values_.step(), variables);
    }
    const int width = schedule_.width();
    const VectorStep whole{loop.axis, schedule_.unroll};
    const auto whole_end = [&](Reg from) {
      return b_.add(from, b_.bit_and(b_.sub(end, from), b_.i64(-width)));
    };
    const auto masked = [&](Reg from, Reg to) {
      b_.loop(from, to, schedule_.lanes, variables, [&](Reg at) {
        emit_step(loop, at, {loop.axis, 1, b_.first_lanes(b_.sub(to, at), schedule_.lanes)});
      });
    };
    if (const Effect* store = store_to_align(loop)) {
      // Two turns, so that the head and the tail share their code.
      Reg stop = b_.min(end, values_.next_line(*store, loop.axis, first));
      b_.loop(b_.i64(0), b_.i64(2), 1, {&first, &stop}, [&](Reg /*turn*/) {
        masked(first, stop);
        first = whole_end(stop);
        emit_steps(loop, std::exchange(stop, end), first, width, whole, variables);
      });
      return;
    }
    Reg tail = whole_end(first);
    emit_steps(loop, first, tail, width, whole, variables, [&] { masked(tail, end); });
  }

  /// Only a loop that carries nothing from step to step may move its steps.
  const Effect* store_to_align(const Loop& loop) const {
    if (!schedule_.aligns_rows) return nullptr;
    const Effect* store = nullptr;
    for (const Statement& statement : loop.body) {
      if (statement.kind == Statement::Kind::Compute) continue;
      if (statement.kind != Statement::Kind::Effect) return nullptr;
      const Effect& effect = kernel_.effects[static_cast<size_t>(statement.id)];
      if (effect.kind == Effect::Kind::Add || effect.kind == Effect::Kind::Check) return nullptr;
      if (effect.streams) store = &effect;
    }
    return store;
  }

  bool fills_by_lanes(const Loop& loop) const {
    const auto saves_lanes = [&](const Statement& statement) {
      return statement.kind == Statement::Kind::Save &&
             kernel_[statement.id].flag == ExprFlag::Lanes;
    };
    return std::ranges::any_of(loop.body, saves_lanes) &&
           std::ranges::count(loop.body, Statement::Kind::Loop, &Statement::kind) == 0;
  }

  /// Whole steps, then the tail, if any. Sums that are added to in this very loop go in blocks.
  void emit_steps(const Loop& loop, Reg first, Reg end, int64_t stride, const VectorStep& step,
                  const Variables& variables, const std::function<void()>& tail = {}) {
    std::vector<ExprId> sums;
    for (const Statement& statement : loop.body) {
      if (statement.kind == Statement::Kind::Accumulate && is_blocked(statement.id))
        sums.push_back(statement.id);
    }
    const auto run = [&](Reg from, Reg to) {
      b_.loop(from, to, stride, variables, [&](Reg at) { emit_step(loop, at, step); });
    };
    if (sums.empty()) {
      run(first, end);
    } else {
      b_.loop(first, end, stride * kSumBlock, variables, [&](Reg block) {
        run(block, b_.min(end, b_.add(block, b_.i64(stride * kSumBlock))));
        for (const ExprId id : sums) settle(id);
      });
    }
    if (!tail) return;
    tail();
    for (const ExprId id : sums) settle(id);
  }

  bool is_blocked(ExprId id) const {
    const ExprNode& sum = kernel_[id];
    return schedule_.blocked_sums && sum.fn == Fn::Add && sum.dtype == DType::F32 &&
           sum.operands.size() == 1;
  }

  Reg combine(Fn fn, DType dtype, Reg a, Reg b) {
    return emit_function(b_, fn, dtype, dtype, std::array{a, b});
  }

  /// Combines neighbours until one is left.
  void fold_copies(const ExprNode& node, std::vector<Reg>& copies) {
    for (size_t count = copies.size() / 2; count > 0; count /= 2) {
      for (size_t i = 0; i < count; ++i)
        copies[i] = combine(node.fn, node.dtype, copies[i], copies[i + count]);
    }
    copies.resize(1);
  }

  void begin_reduction(ExprId id) {
    const ExprNode& node = kernel_[id];
    const bool shares_lanes = (node.bound & schedule_.vector_axes) != 0;
    const int lanes = shares_lanes || values_.varies(id) ? schedule_.lanes : 0;
    const auto copies = static_cast<size_t>(shares_lanes ? schedule_.unroll
                                            : lanes != 0 ? values_.step().copies
                                                         : 1);
    Totals& totals = totals_[id] = {
        std::vector(copies, b_.splat(b_.constant(identity_of(node.fn, node.dtype)), lanes)),
        {},
        shares_lanes};
    for (size_t copy = 0; copy < copies && node.operands.size() > 1 && !shares_lanes; ++copy) {
      totals.running[copy] = lanes != 0 ? values_.vector(node.operands[1], static_cast<int>(copy))
                                        : values_.scalar(node.operands[1]);
    }
    if (is_blocked(id))
      totals.settled.assign(shares_lanes ? 1 : copies, b_.splat(b_.constant(0.0), lanes));
  }

  /// x, if this is a sum of x * x that may use multiply-adds.
  ExprId root_of_squares(const ExprNode& sum) const {
    const ExprNode& term = kernel_[sum.operands[0]];
    const bool is_square =
        term.kind == ExprKind::Apply && term.fn == Fn::Mul && term.operands[0] == term.operands[1];
    return sum.flag == ExprFlag::OwnTerms && sum.fn == Fn::Add && is_float(sum.dtype) && is_square
               ? term.operands[0]
               : kNoExpr;
  }

  void accumulate(ExprId id) {
    const ExprNode& node = kernel_[id];
    Totals& totals = totals_.at(id);
    const VectorStep& step = values_.step();
    const bool as_vector = Builder::lanes_of(totals.running[0]) != 0;
    const ExprId root = root_of_squares(node);
    for (int copy = 0; copy < (as_vector ? step.copies : 1); ++copy) {
      Reg& total = totals.running[static_cast<size_t>(copy)];
      const auto value = [&](ExprId of) {
        return as_vector ? values_.vector(of, copy) : values_.scalar(of);
      };
      Reg next = root == kNoExpr ? combine(node.fn, node.dtype, total, value(node.operands[0]))
                                 : emit_function(b_, Fn::Fma, node.dtype, node.dtype,
                                                 std::array{value(root), value(root), total});
      total =
          totals.shares_lanes && step.mask != nullptr ? b_.select(step.mask, next, total) : next;
    }
  }

  void settle(ExprId id) {
    Totals& totals = totals_.at(id);
    std::vector<Reg> block = totals.running;
    if (totals.shares_lanes) fold_copies(kernel_[id], block);
    for (size_t i = 0; i < block.size(); ++i) {
      Reg wide = emit_function(b_, Fn::Cast, DType::F32, DType::F64, {&block[i], 1});
      totals.settled[i] = combine(Fn::Add, DType::F64, totals.settled[i], wide);
    }
    std::ranges::fill(totals.running, LLVMConstNull(LLVMTypeOf(block[0])));
  }

  void finish_reduction(ExprId id) {
    const ExprNode& node = kernel_[id];
    const Totals totals = totals_.extract(id).mapped();
    const DType dtype = is_blocked(id) ? DType::F64 : node.dtype;
    std::vector<Reg> result = is_blocked(id) ? totals.settled : totals.running;
    if (totals.shares_lanes) {
      fold_copies(node, result);
      result[0] = fold_lanes(b_, node.fn, dtype, result[0]);
      if (node.operands.size() > 1)
        result[0] = combine(node.fn, dtype, values_.scalar(node.operands[1]), result[0]);
    }
    if (is_blocked(id)) {
      for (Reg& total : result) total = emit_function(b_, Fn::Cast, dtype, node.dtype, {&total, 1});
    }
    values_.define(id, std::move(result));
  }

  Builder& b_;
  const Kernel& kernel_;
  const Schedule& schedule_;
  LoopNest nest_;
  Expressions values_;
  RandomWindows random_;
  std::map<ExprId, Totals> totals_;
  Table<Reg> starts_;
  Reg points_left_ = nullptr;
};

}  // namespace

void emit_kernel(Builder& b, const Kernel& kernel, const Schedule& schedule) {
  LoopEmitter(b, kernel, schedule).run();
}

}  // namespace spotweld::cpu
