// The part of ProductEmitter that multiplies, with the totals of a tile in registers.
#include <numeric>

#include "spotweld/cpu/llvm/functions.h"
#include "spotweld/cpu/llvm/vector_memory.h"
#include "spotweld/cpu/tiles/product.h"

namespace spotweld::cpu {
namespace {

using Form = ProductSchedule::Form;

/// Adds up the lanes of each vector, all at once. The sums come in order, as many to a vector as
/// fit.
std::vector<Reg> fold_together(TileFrame& f, std::vector<Reg> vectors) {
  const int lanes = f.schedule.lanes;
  for (int share = lanes; share > 1; share /= 2) {  // The lanes that each sum has now.
    std::array<std::vector<int>, 2> halves;
    for (int lane = 0; lane < 2 * lanes; ++lane)
      halves.at(lane % share / (share / 2)).push_back(lane);
    std::vector<Reg> folded;
    for (size_t i = 0; i < vectors.size(); i += 2) {
      Reg next = vectors[std::min(i + 1, vectors.size() - 1)];
      folded.push_back(f.apply(Fn::Add, {f.b.shuffle(vectors[i], next, halves[0]),
                                         f.b.shuffle(vectors[i], next, halves[1])}));
    }
    vectors = std::move(folded);
  }
  return vectors;
}

}  // namespace

Variables variables_of(std::vector<std::vector<Reg>>& totals) {
  Variables variables;
  for (std::vector<Reg>& row : totals) {
    for (Reg& total : row) variables.push_back(&total);
  }
  return variables;
}

Reg ProductEmitter::multiply_add(Reg a, Reg b, Reg total) {
  if (!b_.machine().has_fma) return f_.apply(Fn::Add, {f_.apply(Fn::Mul, {a, b}), total});
  if (!schedule.pairs_bfloats) return f_.apply(Fn::Fma, {a, b, total});
  Type pairs = LLVMVectorType(LLVMBFloatTypeInContext(LLVMGetTypeContext(f_.element)),
                              2 * static_cast<unsigned>(f_.schedule.lanes));
  return b_.intrinsic(
      "llvm.x86.avx512bf16.dpbf16ps.512", {},
      {total, LLVMBuildBitCast(b_, a, pairs, ""), LLVMBuildBitCast(b_, b, pairs, "")});
}

Reg ProductEmitter::row_address(Int row, Int column) {
  Reg address = nullptr;
  f_.at_row(row, [&] {
    f_.at(lanes_, column, [&] {
      f_.at_flat(schedule.depth, f_.constant(0), [&] { address = f_.address_of(row_load_); });
    });
  });
  return address;
}

/// A tile that passes the last row repeats it, and leaves totals that nothing reads.
void ProductEmitter::multiply(const Span& rows, const Span& columns, const Span& terms,
                              const Panel& panel, const Sums& sums,
                              const std::optional<Prefetch>& prefetch,
                              const std::function<Reg(Int)>& row_at) {
  if (schedule.form == Form::Dot) return multiply_dots(rows, columns, terms, sums);
  const auto tiles = [&](Int first, Int end, int height) {
    return b_.loop(first, end, height, {}, [&](Reg at) {
      const Int top(b_, at);
      if (f_.schedule.prefetches_epilogue && &schedule == &f_.schedule.products.back() &&
          height == schedule.rows) {
        f_.when(terms.end.equals(f_.number(numbers.depth)), [&] {
          f_.prefetch_epilogue({top, (top + height).min(rows.end)}, columns.first, width());
        });
      }
      std::vector<Reg> addresses;
      for (int i = 0; i < height; ++i) {
        const Int row = (top + i).min(rows.end - 1);
        addresses.push_back(row_at ? row_at(row) : row_address(row, columns.first));
      }
      Reg lines = !prefetch
                      ? nullptr
                      : b_.offset(b_.integer(64), f_.local(numbers.lines),
                                  (top - prefetch->first_row) * prefetch->lines_per_row / 256);
      const Sums own{f_.advance(sums.first, (top - rows.first) * sums.pitch), sums.pitch,
                     sums.adds};
      if (schedule.form == Form::Blocks)
        return multiply_blocks(addresses, columns, terms, panel, own, top / schedule.rows);
      multiply_tile(addresses, columns, terms, panel, own, prefetch ? prefetch->origin : nullptr,
                    lines);
    });
  };
  const Int rest(b_,
                 tiles(rows.first, rows.end - (schedule.rows - schedule.tail_rows), schedule.rows));
  if (schedule.tail_rows < schedule.rows) tiles(rest, rows.end, schedule.tail_rows);
}

void ProductEmitter::multiply_tile(std::span<const Reg> rows, const Span& columns,
                                   const Span& terms, const Panel& panel, const Sums& sums,
                                   Reg origin, Reg lines) {
  const int lanes = f_.schedule.lanes;
  const int each = schedule.pairs_bfloats ? 2 : 1;  // Terms in a step.
  const bool are_weights = f_.kernel[exprs.sum].flag == ExprFlag::Attention;
  const DType dtype = !are_weights ? f_.kernel[row_load_].dtype
                      : each == 2  ? DType::BF16
                                   : f_.schedule.dtype;
  Type stored = b_.memory_type(dtype);
  const Int row_step = schedule.has_unit_step ? f_.constant(1) : f_.number(numbers.row_step);
  std::vector<Reg> starts(rows.begin(), rows.end());
  Reg offsets = nullptr;
  if (schedule.has_table) {
    offsets = b_.offset(b_.integer(64), f_.table(numbers.table), terms.first);
  } else if (!are_weights) {
    for (Reg& start : starts) start = b_.offset(stored, start, terms.first * row_step);
  }
  std::vector<Reg> masks(schedule.vectors);
  const bool is_in_place = schedule.packing == ProductSchedule::Packing::None;
  for (int v = 0; v < schedule.vectors && (schedule.form == Form::Lanewise || is_in_place) &&
                  schedule.is_ragged;
       ++v)
    masks[v] = b_.first_lanes(columns.count() - v * lanes, lanes);

  std::vector totals(rows.size(), std::vector(schedule.vectors, f_.splat(0)));
  const auto load = [&](DType from, Reg first, Int place, int v, Reg mask) {
    Type type = b_.memory_type(from);
    return from_memory(
        b_, from,
        load_vector(b_, {type, lanes, b_.offset(type, first, place + int64_t{v} * lanes)}, mask));
  };
  const auto step = [&](Int k, bool is_lone) {
    const Int offset = offsets != nullptr ? f_.entry(offsets, k * each) : k * each * row_step;
    std::vector<Reg> factors;
    for (int v = 0; v < schedule.vectors; ++v) {
      factors.push_back(load(is_in_place ? f_.kernel[column_load_].dtype : f_.schedule.dtype,
                             panel.first, k * panel.pitch, v, is_in_place ? masks[v] : nullptr));
    }
    for (size_t i = 0; i < rows.size(); ++i) {
      Reg x = nullptr;
      if (schedule.form == Form::Outer) {
        x = b_.load(each == 2 && !is_lone ? f_.element : stored,
                    b_.offset(stored, starts[i], offset));
        if (is_lone) x = b_.resize(x, b_.integer(32), false);
        x = b_.splat(each == 2 ? x : from_memory(b_, dtype, x), lanes);
      }
      for (int v = 0; v < schedule.vectors; ++v) {
        totals[i][v] = multiply_add(x != nullptr ? x : load(dtype, starts[i], offset, v, masks[v]),
                                    factors[v], totals[i][v]);
      }
    }
  };
  // Attention's weights end with zeros, so a last one has a partner.
  const Int steps = (terms.count() + (are_weights ? each - 1 : 0)) / each;
  Reg ahead = nullptr;
  if (schedule.prefetches_rows && std::ssize(rows) == schedule.rows)
    ahead = b_.offset(b_.integer(64), f_.table(numbers.ahead),
                      schedule.has_table ? terms.first : f_.constant(0));
  b_.repeat(steps, variables_of(totals), [&](Reg k) {
    if (ahead != nullptr)
      b_.prefetch(b_.offset(stored, starts[0], f_.entry(ahead, Int(b_, k) * each)), true);
    if (lines != nullptr) b_.prefetch(b_.offset(b_.integer(8), origin, f_.entry(lines, {b_, k})));
    step({b_, k}, false);
  });
  if (schedule.has_lone_term)
    b_.branch((steps * 2).below(terms.count()), variables_of(totals), [&] { step(steps, true); });
  store(totals, sums);
}

void ProductEmitter::store(const std::vector<std::vector<Reg>>& totals, const Sums& sums) {
  const auto store_all = [&](bool adds) {
    for (int64_t i = 0; i < std::ssize(totals); ++i) {
      Reg at = f_.advance(sums.first, sums.pitch * i);
      for (Reg total : totals[i]) {
        b_.store(adds ? f_.apply(Fn::Add, {b_.load(LLVMTypeOf(total), at), total}) : total, at);
        at = f_.advance(at, f_.constant(Builder::lanes_of(total)));
      }
    }
  };
  if (sums.adds == nullptr) return store_all(false);
  f_.when(sums.adds, [&] { store_all(true); }, [&] { store_all(false); });
}

void ProductEmitter::multiply_dots(const Span& rows, const Span& columns, const Span& terms,
                                   const Sums& sums) {
  const int lanes = f_.schedule.lanes;
  const int each = schedule.pairs_bfloats ? 2 : 1;
  const AxisId along = schedule.depth[0];
  const DType dtype = f_.kernel[row_load_].dtype;
  Type stored = b_.memory_type(dtype);
  const auto row_vector = [&](Reg row, Int term, Reg mask) {
    Reg at = b_.offset(stored, row, term);
    if (each == 2) return load_vector(b_, {f_.element, lanes, at}, mask);
    return from_memory(b_, dtype, load_vector(b_, {stored, lanes, at}, mask));
  };
  const auto column_vector = [&](Int column, Int term, Reg mask) {
    if (each == 2) return load_vector(b_, {f_.element, lanes, address_at(column, term)}, mask);
    Reg value = nullptr;
    f_.at(lanes_, column, [&] {
      f_.values.inside(along, term, {along, 1, mask}, [&] {
        f_.evaluate(column_cone_);
        value = f_.values.vector(exprs.columns, 0);
      });
    });
    return mask != nullptr ? b_.select(mask, value, f_.splat(0)) : value;
  };
  // Each tile of rows fetches its share of the next columns, which follow these in memory.
  const Int tiles = (rows.count() + (schedule.rows - 1)) / schedule.rows;
  const Int share = f_.number(numbers.run_bytes) * schedule.columns / tiles;
  const int64_t step_bytes =
      schedule.prefetches ? int64_t{each} * lanes * byte_size(f_.kernel[column_load_].dtype) : 0;
  const Int spacing = f_.constant(step_bytes) / tiles;

  f_.loop(columns, f_.constant(schedule.columns), {}, [&](Int left) {
    std::vector<Int> lines;
    for (int j = 0; j < schedule.columns; ++j) lines.push_back((left + j).min(columns.end - 1));
    f_.loop(rows, f_.constant(schedule.rows), {}, [&](Int top) {
      std::vector<Reg> starts;
      for (int i = 0; i < schedule.rows; ++i)
        starts.push_back(row_address((top + i).min(rows.end - 1), left));
      std::vector totals(schedule.rows, std::vector(schedule.columns, f_.splat(0)));
      Variables variables = variables_of(totals);
      Reg ahead = nullptr;
      if (schedule.prefetches) {
        ahead = b_.offset(b_.integer(8), address_at(left + schedule.columns, terms.first),
                          (top - rows.first) / schedule.rows * share);
        variables.push_back(&ahead);
      }
      const auto step = [&](Int term, Reg mask) {
        std::vector<Reg> factors;
        for (const Int column : lines) factors.push_back(column_vector(column, term, mask));
        for (int i = 0; i < schedule.rows; ++i) {
          Reg x = row_vector(starts[i], term, mask);
          for (int j = 0; j < schedule.columns; ++j)
            totals[i][j] = multiply_add(x, factors[j], totals[i][j]);
        }
      };
      const int64_t stride = int64_t{each} * lanes;
      Reg tail = b_.loop(terms.first, terms.end - (stride - 1), stride, variables, [&](Reg term) {
        for (int j = 0; j < schedule.columns && ahead != nullptr; ++j) {
          b_.prefetch(ahead);
          ahead = b_.offset(b_.integer(8), ahead, spacing);
        }
        step({b_, term}, nullptr);
      });
      b_.loop(tail, terms.end, stride, variables, [&](Reg term) {
        step({b_, term}, b_.first_lanes((terms.end - Int(b_, term)) / each, lanes));
      });

      std::vector<Reg> all;
      for (const std::vector<Reg>& row : totals) all.insert(all.end(), row.begin(), row.end());
      all = fold_together(f_, std::move(all));
      for (int i = 0; i < schedule.rows; ++i) {
        const auto vector = static_cast<size_t>(i * schedule.columns / lanes);
        std::vector<int> picks(schedule.columns);
        std::iota(picks.begin(), picks.end(), i * schedule.columns % lanes);
        totals[i] = {b_.shuffle(all[vector], all[std::min(vector + 1, all.size() - 1)], picks)};
      }
      store(totals,
            {f_.advance(sums.first, (top - rows.first) * sums.pitch + (left - columns.first)),
             sums.pitch, sums.adds});
    });
  });
}

}  // namespace spotweld::cpu
