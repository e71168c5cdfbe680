// What the emitters of one tiled kernel share: its expressions, its numbers, and its outer loops.
#pragma once
#include <functional>

#include "spotweld/cpu/llvm/expressions.h"
#include "spotweld/cpu/llvm/integer.h"
#include "spotweld/cpu/tiles/schedule.h"

namespace spotweld::cpu {

/// From `first` up to `end`.
struct Span {
  Int first;
  Int end;

  Int count() const { return end - first; }
};

/// Computes those of `cone` whose inputs are defined by now, and that are not yet.
void evaluate(Expressions& values, const Kernel& kernel, std::span<const ExprId> cone);

class TileFrame {
 public:
  using Body = std::function<void()>;

  /// The schedule's numbers begin at the parameter `first_number`.
  TileFrame(Builder& builder, const Kernel& symbolic, const TileSchedule& tiles,
            int64_t first_number);

  Int constant(int64_t value) { return {b, value}; }
  /// Loads a field of the schedule's numbers, as it is when the kernel runs.
  Int number(const int64_t& field);
  /// The address that such a field names.
  Reg local(const int64_t& field) { return b.offset(b.integer(8), b.argument(2), number(field)); }
  Reg table(const int64_t& field);
  Int entry(Reg table, Int index) {
    return {b, b.load(b.integer(64), b.offset(b.integer(64), table, index))};
  }
  Int extent(AxisId axis) { return {b, values.end_of(axis)}; }

  Reg advance(Reg elements, Int count) { return b.offset(element, elements, count); }
  Reg load_vector(Reg elements, int64_t number = 0);
  void store_vector(Reg value, Reg elements, int64_t number = 0);
  Reg apply(Fn fn, std::initializer_list<Reg> operands);
  Reg splat(double value) {
    return b.splat(b.constant(Scalar(value).to(schedule.dtype)), schedule.lanes);
  }

  void evaluate(std::span<const ExprId> cone) { cpu::evaluate(values, kernel, cone); }
  /// Of a load's first lane, which is not loaded.
  Reg address_of(ExprId load) {
    return address_of(kernel[load].id, kernel[load].dtype, kernel[load].index);
  }
  Reg address_of(BufferId buffer, DType dtype, const Index& index);

  /// Calls `body` with each position of a span, `step` apart.
  void loop(const Span& span, Int step, const Variables& variables,
            const std::function<void(Int)>& body);
  /// The same, with the part of the span that each step covers.
  void for_each_block(const Span& span, Int size, const std::function<void(const Span&)>& body);
  void when(Reg condition, const Body& body, const Body& otherwise = {});

  /// Runs `body` with these axes at these positions.
  void at(std::span<const AxisId> axes, std::span<const Int> positions, const Body& body);
  void at(AxisId axis, Int position, const Body& body) { at({&axis, 1}, {&position, 1}, body); }
  /// The same, where the last axis runs through all of them.
  void at_flat(std::span<const AxisId> axes, Int position, const Body& body);
  /// Counts through a span of the axes' points, in row-major order.
  void count(std::span<const AxisId> axes, const Span& span,
             const std::function<void(Int, std::span<const Int>)>& body);
  /// Runs `body` on whole steps of so many vectors, and then on single, masked ones if `is_ragged`.
  void for_each_vector(AxisId axis, const Span& span, int vectors, bool is_ragged,
                       const Variables& variables, const std::function<void(Int)>& body);

  /// Calls `body` for each line that the task has a part of, with its rows and its panel's number.
  void for_each_line(const std::function<void(const Span& rows, Int panel)>& body);
  /// Inside that: runs `body` with the row axes at one of the line's rows.
  void at_row(Int row, const Body& body);

  /// Runs the effects. `define_sums(row, column)` defines the products that they read.
  void emit_epilogue(const Span& rows, const Span& columns,
                     const std::function<void(Int, Int)>& define_sums);
  /// Fetches the memory that the epilogue will write for these rows, and what it reads like that.
  void prefetch_epilogue(const Span& rows, Int column, int64_t width);
  /// Defines an expression by the vectors of the current step, from memory.
  void define_from(ExprId id, Reg elements, Reg factor = nullptr);

  Builder& b;
  const Kernel& kernel;
  const TileSchedule& schedule;
  const Schedule lanes;  ///< What `values` needs to know.
  Expressions values;
  const Type element;

 private:
  std::vector<Int> unravel(Int point, std::span<const Int> extents);
  std::vector<Int> extents_of(std::span<const AxisId> axes);

  int64_t first_number_;
  std::vector<ExprId> epilogue_;
  std::optional<Int> block_first_;
};

}  // namespace spotweld::cpu
