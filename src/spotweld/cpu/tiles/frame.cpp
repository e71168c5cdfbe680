#include "spotweld/cpu/tiles/frame.h"

#include "spotweld/cpu/llvm/functions.h"

namespace spotweld::cpu {
namespace {

Schedule lanes_of(const TileSchedule& tiles) {
  Schedule schedule;
  for (const auto* axes : {&tiles.stack_axes, &tiles.column_axes, &tiles.row_axes})
    schedule.order.insert(schedule.order.end(), axes->begin(), axes->end());
  schedule.lanes = tiles.lanes;
  return schedule;
}

}  // namespace

void evaluate(Expressions& values, const Kernel& kernel, std::span<const ExprId> cone) {
  for (const ExprId id : cone) {
    const ExprNode& node = kernel[id];
    bool is_ready =
        !values.is_defined(id) && node.kind != ExprKind::Axis && node.kind != ExprKind::Reduce;
    node.for_each_input([&](ExprId input) { is_ready &= values.is_defined(input); });
    if (is_ready) values.compute(id);
  }
}

TileFrame::TileFrame(Builder& builder, const Kernel& symbolic, const TileSchedule& tiles,
                     int64_t first_number)
    : b(builder),
      kernel(symbolic),
      schedule(tiles),
      lanes(lanes_of(tiles)),
      values(b, kernel, lanes, {b.argument(0), b.argument(1), b.argument(2), b.argument(3)}),
      element(b.memory_type(tiles.dtype)),
      first_number_(first_number) {
  std::vector<ExprId> roots;
  for (const Effect& effect : kernel.effects)
    effect.for_each_input([&](ExprId input) { roots.push_back(input); });
  epilogue_ = cone_of(kernel, roots);
}

Int TileFrame::number(const int64_t& field) {
  const auto bytes = reinterpret_cast<const std::byte*>(&field) -
                     reinterpret_cast<const std::byte*>(&schedule.numbers);
  return entry(b.argument(1), constant(first_number_ + bytes / 8));
}

Reg TileFrame::table(const int64_t& field) {
  return b.offset(b.integer(64), b.argument(1),
                  number(field) + (first_number_ + sizeof(TileNumbers) / 8));
}

Reg TileFrame::load_vector(Reg elements, int64_t number) {
  return b.load(LLVMVectorType(element, static_cast<unsigned>(schedule.lanes)),
                advance(elements, constant(number * schedule.lanes)));
}

void TileFrame::store_vector(Reg value, Reg elements, int64_t number) {
  b.store(value, advance(elements, constant(number * schedule.lanes)));
}

Reg TileFrame::apply(Fn fn, std::initializer_list<Reg> operands) {
  return emit_function(b, fn, schedule.dtype, schedule.dtype, operands);
}

Reg TileFrame::address_of(BufferId buffer, DType dtype, const Index& index) {
  std::vector<ExprId> terms;
  for (const Index::Term& term : index.terms()) terms.push_back(term.atom);
  evaluate(cone_of(kernel, terms));
  return values.address(buffer, dtype, index);
}

void TileFrame::loop(const Span& span, Int step, const Variables& variables,
                     const std::function<void(Int)>& body) {
  if (LLVMIsConstant(step) != 0) {
    b.loop(span.first, span.end, LLVMConstIntGetSExtValue(step), variables,
           [&](Reg at) { body({b, at}); });
    return;
  }
  Int at = span.first;
  Variables all = variables;
  all.push_back(at.variable());
  b.loop(
      b.i64(0), 1, all, [&](Reg /*turn*/) { return at.below(span.end); },
      [&](Reg /*turn*/) {
        body(at);
        at = at + step;
      });
}

void TileFrame::for_each_block(const Span& span, Int size,
                               const std::function<void(const Span&)>& body) {
  loop(span, size, {}, [&](Int first) { body({first, (first + size).min(span.end)}); });
}

void TileFrame::when(Reg condition, const Body& body, const Body& otherwise) {
  b.branch(condition, {}, body, otherwise, Builder::Odds::Even);
}

void TileFrame::at(std::span<const AxisId> axes, std::span<const Int> positions, const Body& body) {
  if (axes.empty()) {
    // Only for its scope.
    values.forgetting(body);
    return;
  }
  values.inside(axes[0], positions[0], VectorStep(values.step()),
                [&] { at(axes.subspan(1), positions.subspan(1), body); });
}

void TileFrame::at_flat(std::span<const AxisId> axes, Int position, const Body& body) {
  std::vector<Int> positions(axes.size(), constant(0));
  positions.back() = position;
  at(axes, positions, body);
}

std::vector<Int> TileFrame::extents_of(std::span<const AxisId> axes) {
  std::vector<Int> extents;
  for (const AxisId axis : axes) extents.push_back(extent(axis));
  return extents;
}

std::vector<Int> TileFrame::unravel(Int point, std::span<const Int> extents) {
  std::vector<Int> positions(extents.size(), point);
  for (size_t d = extents.size(); d-- > 1;) {
    positions[d - 1] = positions[d] / extents[d];
    positions[d] = positions[d] - positions[d - 1] * extents[d];
  }
  return positions;
}

void TileFrame::count(std::span<const AxisId> axes, const Span& span,
                      const std::function<void(Int, std::span<const Int>)>& body) {
  const std::vector<Int> extents = extents_of(axes);
  std::vector<Int> positions = unravel(span.first, extents);
  Variables variables;
  for (Int& position : positions) variables.push_back(position.variable());
  loop(span, constant(1), variables, [&](Int point) {
    body(point, positions);
    Int carry = constant(1);
    for (size_t d = axes.size(); d-- > 0;) {
      const Int next = positions[d] + carry;
      Reg wraps = next.equals(extents[d]);
      positions[d] = next.unless(wraps, 0);
      carry = constant(0).unless(wraps, 1);
    }
  });
}

void TileFrame::for_each_vector(AxisId axis, const Span& span, int vectors, bool is_ragged,
                                const Variables& variables, const std::function<void(Int)>& body) {
  const int64_t width = int64_t{vectors} * schedule.lanes;
  const auto step = [&](Reg at, const VectorStep& kind) {
    values.inside(axis, at, kind, [&] { body({b, at}); });
  };
  Reg tail = b.loop(span.first, span.end - (width - 1), width, variables,
                    [&](Reg at) { step(at, {axis, vectors}); });
  if (!is_ragged) return;
  b.loop(tail, span.end, schedule.lanes, variables,
         [&](Reg at) { step(at, {axis, 1, b.first_lanes(b.sub(span.end, at), schedule.lanes)}); });
}

void TileFrame::for_each_line(const std::function<void(const Span&, Int)>& body) {
  const TileNumbers& numbers = schedule.numbers;
  const auto outer_columns = std::span(schedule.column_axes).first(schedule.column_axes.size() - 1);
  const Span points{{b, b.argument(4)}, {b, b.argument(5)}};
  Int filled = constant(-1);  // The block whose rows' coordinates are in local memory.
  evaluate(epilogue_);
  const Span lines{points.first / number(numbers.line),
                   (points.end - 1) / number(numbers.line) + 1};
  loop(lines, constant(1), {filled.variable()}, [&](Int line) {
    std::vector<Int> extents = extents_of(schedule.stack_axes);
    extents.push_back(number(numbers.row_blocks));
    for (const AxisId axis : outer_columns) extents.push_back(extent(axis));
    extents.push_back(number(numbers.panels));
    const std::vector<Int> positions = unravel(line, extents);
    const size_t stacks = schedule.stack_axes.size();

    const Int first = positions[stacks] * number(numbers.block_rows);
    const Int end = (first + number(numbers.block_rows)).min(number(numbers.rows));
    block_first_ = first;
    if (const auto rank = std::ssize(schedule.row_axes); rank > 1) {
      when(filled.equals(first), {}, [&] {
        count(schedule.row_axes, {first, end}, [&](Int row, std::span<const Int> coordinates) {
          for (int64_t d = 0; d < rank; ++d)
            b.store(coordinates[d],
                    b.offset(b.integer(64), local(numbers.coordinates), (row - first) * rank + d));
        });
      });
      filled = first;
    }
    const auto row_at = [&](Int point) {
      return (first + (point - line * number(numbers.line)).max(0) * number(numbers.point_rows))
          .min(end);
    };
    const Span rows{row_at(points.first), row_at(points.end)};
    when(rows.first.below(rows.end), [&] {
      at(schedule.stack_axes, positions, [&] {
        at(outer_columns, std::span(positions).subspan(stacks + 1),
           [&] { body(rows, positions.back()); });
      });
    });
  });
}

void TileFrame::at_row(Int row, const Body& body) {
  const auto rank = std::ssize(schedule.row_axes);
  std::vector<Int> positions(schedule.row_axes.size(), row);
  for (int64_t d = 0; d < rank && rank > 1; ++d)
    positions[d] =
        entry(local(schedule.numbers.coordinates), (row - block_first_.value()) * rank + d);
  at(schedule.row_axes, positions, body);
}

void TileFrame::define_from(ExprId id, Reg elements, Reg factor) {
  std::vector<Reg> copies;
  for (int copy = 0; copy < values.step().copies; ++copy) {
    Reg value = load_vector(elements, copy);
    copies.push_back(factor != nullptr ? apply(Fn::Mul, {value, factor}) : value);
  }
  values.define(id, std::move(copies));
}

void TileFrame::prefetch_epilogue(const Span& rows, Int column, int64_t width) {
  const auto fetch = [&](BufferId buffer, DType dtype, const Index& index) {
    const auto is_computed_here = [&](ExprId id) { return kernel[id].kind == ExprKind::Reduce; };
    std::vector<ExprId> terms;
    for (const Index::Term& term : index.terms()) terms.push_back(term.atom);
    if (index.coefficient_of(kernel.axis(schedule.lane_axis()).variable) != 1 ||
        kernel.axes_of(index) != kernel.effects[0].axes ||
        std::ranges::any_of(cone_of(kernel, terms), is_computed_here))
      return;
    Reg first = address_of(buffer, dtype, index);
    for (int64_t byte = 0; byte < width * byte_size(dtype); byte += kCacheLine)
      b.prefetch(b.offset(b.integer(8), first, b.i64(byte)));
  };
  loop(rows, constant(1), {}, [&](Int row) {
    at_row(row, [&] {
      at(schedule.lane_axis(), column, [&] {
        for (const Effect& effect : kernel.effects) fetch(effect.id, effect.dtype, effect.index);
        for (const ExprId id : epilogue_) {
          if (kernel[id].kind == ExprKind::Load)
            fetch(kernel[id].id, kernel[id].dtype, kernel[id].index);
        }
      });
    });
  });
}

void TileFrame::emit_epilogue(const Span& rows, const Span& columns,
                              const std::function<void(Int, Int)>& define_sums) {
  std::vector<const Effect*> effects;
  for (const Effect& effect : kernel.effects) effects.push_back(&effect);
  for_each_vector(schedule.lane_axis(), columns, schedule.epilogue_vectors,
                  schedule.has_ragged_epilogue, {}, [&](Int column) {
                    evaluate(epilogue_);  // What all rows share, such as a bias.
                    loop(rows, constant(1), {}, [&](Int row) {
                      at_row(row, [&] {
                        define_sums(row, column);
                        evaluate(epilogue_);
                        values.perform(effects);
                      });
                    });
                  });
}

}  // namespace spotweld::cpu
