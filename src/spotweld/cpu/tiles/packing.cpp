// The part of ProductEmitter that moves a factor into panels. The factor is evaluated on the way,
// so a cast or a scale costs no pass of its own.
#include "spotweld/cpu/llvm/functions.h"
#include "spotweld/cpu/llvm/vector_memory.h"
#include "spotweld/cpu/tiles/product.h"

namespace spotweld::cpu {

using Packing = ProductSchedule::Packing;

ProductEmitter::ProductEmitter(TileFrame& frame, size_t number, const ProductExprs& exprs,
                               AxisId lanes)
    : exprs(exprs),
      schedule(frame.schedule.products[number]),
      numbers(frame.schedule.numbers.products.at(number)),
      f_(frame),
      b_(frame.b),
      lanes_(lanes),
      column_load_(main_load(frame.kernel, exprs.columns)),
      row_load_(plain_load(frame.kernel, exprs.rows)),
      column_cone_(cone_of(frame.kernel, {&exprs.columns, 1})) {}

Reg ProductEmitter::address_at(Int column, Int term) {
  Reg address = nullptr;
  f_.at(lanes_, column,
        [&] { f_.at_flat(schedule.depth, term, [&] { address = f_.address_of(column_load_); }); });
  return address;
}

Panel ProductEmitter::panel_at(Int column, const Span& terms, Int number) {
  if (schedule.form == ProductSchedule::Form::Dot) return {nullptr, f_.constant(0)};
  if (schedule.packing == Packing::None)
    return {address_at(column, terms.first),
            schedule.has_dense_panels ? f_.constant(width()) : f_.number(numbers.pitch)};
  return {f_.advance(f_.local(numbers.panel), number * f_.number(numbers.panel_rows) * width()),
          f_.constant(width())};
}

Reg ProductEmitter::row_of(const Panel& panel, const Span& terms, Int term) {
  const Int step = schedule.has_table
                       ? f_.entry(f_.table(numbers.table), f_.number(numbers.depth) + term)
                       : term - terms.first;
  return f_.advance(panel.first, step * panel.pitch);
}

void ProductEmitter::pack(const Span& columns, const Span& terms, const Panel& panel) {
  if (schedule.packing == Packing::None) return;
  const bool moves_pairs = schedule.pairs_bfloats && schedule.packing == Packing::Transpose &&
                           !schedule.has_table && !schedule.has_lone_term &&
                           f_.kernel[exprs.sum].flag != ExprFlag::Attention &&
                           plain_load(f_.kernel, exprs.columns) != kNoExpr;
  if (schedule.packing == Packing::Copy) {
    copy(columns, terms, panel);
  } else {
    transpose(columns, terms, panel, moves_pairs);
  }
  if (schedule.pairs_bfloats && !moves_pairs) join_pairs(terms.count(), panel);
}

void ProductEmitter::copy(const Span& columns, const Span& terms, const Panel& panel) {
  const int lanes = f_.schedule.lanes;
  std::vector<Reg> masks;
  for (int v = 0; v < schedule.vectors; ++v)
    masks.push_back(schedule.is_ragged ? b_.first_lanes(columns.count() - v * lanes, lanes)
                                       : nullptr);
  const auto copy_row = [&](Int term) {
    f_.evaluate(column_cone_);
    Reg row = row_of(panel, terms, term);
    for (int v = 0; v < schedule.vectors; ++v) {
      // A load may read its first lane whatever the mask says, so that lane must be a column.
      const Int column = columns.first + v * lanes;
      f_.values.inside(lanes_, schedule.is_ragged ? column.min(columns.end - 1) : column,
                       {lanes_, 1, masks[v]}, [&] {
                         f_.evaluate(column_cone_);
                         f_.store_vector(f_.values.vector(exprs.columns, 0), row, v);
                       });
    }
  };
  const ExprNode& source = f_.kernel[column_load_ == kNoExpr ? exprs.columns : column_load_];
  const int64_t stride = source.index.coefficient_of(f_.kernel.axis(lanes_).variable);
  if (schedule.has_column_table && stride != 0) {
    Type stored = b_.memory_type(source.dtype);
    Reg first = address_at(columns.first, f_.constant(0));
    f_.loop(terms, f_.constant(1), {}, [&](Int term) {
      const Int offset = f_.entry(f_.table(numbers.column_table), term);
      Reg row = row_of(panel, terms, term);
      for (int v = 0; v < schedule.vectors; ++v) {
        const VectorAddress address{stored, lanes,
                                    b_.offset(stored, first, offset + v * lanes * stride), stride};
        f_.store_vector(from_memory(b_, source.dtype, load_vector(b_, address, masks[v])), row, v);
      }
    });
    return;
  }
  if (schedule.is_flat) {
    f_.loop(terms, f_.constant(1), {},
            [&](Int term) { f_.at_flat(schedule.depth, term, [&] { copy_row(term); }); });
    return;
  }
  f_.count(schedule.depth, terms, [&](Int term, std::span<const Int> positions) {
    f_.at(schedule.depth, positions, [&] { copy_row(term); });
  });
}

/// Past the last column, that one is read again.
void ProductEmitter::transpose(const Span& columns, const Span& terms, const Panel& panel,
                               bool moves_pairs) {
  const int lanes = f_.schedule.lanes;
  const int each = moves_pairs ? 2 : 1;
  const AxisId along = schedule.depth.back();
  const auto load = [&](Int column, Int term, Reg mask) {
    if (moves_pairs) return load_vector(b_, {f_.element, lanes, address_at(column, term)}, mask);
    Reg value = nullptr;
    f_.at(lanes_, column, [&] {
      f_.at_flat(schedule.depth, term, [&] {
        f_.values.inside(along, term, {along, 1, mask}, [&] {
          f_.evaluate(column_cone_);
          value = f_.values.vector(exprs.columns, 0);
        });
      });
    });
    return value;
  };
  f_.loop({f_.constant(0), f_.constant(width())}, f_.constant(lanes), {}, [&](Int offset) {
    std::vector<Int> lines;
    for (int i = 0; i < lanes; ++i) {
      const Int column = columns.first + offset + i;
      lines.push_back(schedule.is_ragged ? column.min(columns.end - 1) : column);
    }
    f_.loop(terms, f_.constant(int64_t{each} * lanes), {}, [&](Int term) {
      Reg mask = b_.first_lanes((terms.end - term) / each, lanes);
      std::vector<Reg> square;
      for (const Int column : lines) square.push_back(load(column, term, mask));
      transpose_square(b_, square);
      const Int first = moves_pairs ? terms.first + (term - terms.first) / 2 : term;
      for (int i = 0; i < lanes; ++i)
        f_.store_vector(square[i], f_.advance(row_of(panel, terms, first + i), offset));
    });
  });
}

/// Each pair of rows of widened bfloats becomes one, with the even row in the low halves.
void ProductEmitter::join_pairs(Int count, const Panel& panel) {
  const auto row = [&](Int number) { return f_.advance(panel.first, number * panel.pitch); };
  for (int v = 0; v < schedule.vectors; ++v) f_.store_vector(f_.splat(0), row(count), v);
  f_.loop({f_.constant(0), (count + 1) / 2}, f_.constant(1), {}, [&](Int pair) {
    for (int v = 0; v < schedule.vectors; ++v) {
      const auto bits = [&](int64_t odd) {
        return b_.bitcast(f_.load_vector(row(pair * 2 + odd), v), b_.integer(32));
      };
      Reg even = bits(0);
      f_.store_vector(
          LLVMBuildOr(b_, LLVMBuildLShr(b_, even, b_.int_like(even, 16), ""), bits(1), ""),
          row(pair), v);
    }
  });
}

void ProductEmitter::list_lines() {
  if (!schedule.prefetches || schedule.form == ProductSchedule::Form::Dot) return;
  Reg lines = f_.local(numbers.lines);
  Int next = f_.constant(0);
  const auto append = [&](Int count, const std::function<Int(Int)>& offset_of) {
    f_.loop({f_.constant(0), count}, f_.constant(1), {next.variable()}, [&](Int i) {
      b_.store(offset_of(i), b_.offset(b_.integer(64), lines, next));
      next = next + 1;
    });
  };
  f_.loop(
      {f_.constant(0), f_.number(numbers.runs)}, f_.constant(1), {next.variable()}, [&](Int run) {
        const Int start = run * f_.number(numbers.run_bytes);
        append(f_.number(numbers.run_lines), [&](Int line) { return start + line * kCacheLine; });
      });
  // A tile goes on through the list for all of its steps.
  append(f_.number(numbers.block), [&](Int /*line*/) { return f_.constant(0); });
}

std::optional<Prefetch> ProductEmitter::prefetch_after(const Span& rows, Int column,
                                                       const Span& terms) {
  if (!schedule.prefetches || schedule.form == ProductSchedule::Form::Dot) return std::nullopt;
  Reg is_last = terms.end.equals(f_.number(numbers.depth));
  Reg origin =
      b_.offset(b_.integer(8), address_at(column, terms.first.unless(is_last, 0)),
                f_.number(numbers.block_bytes).unless(is_last, f_.number(numbers.panel_bytes)));
  return Prefetch{origin, rows.first,
                  f_.number(numbers.runs) * f_.number(numbers.run_lines) * 256 / rows.count()};
}

}  // namespace spotweld::cpu
