// The part of ProductEmitter that multiplies blocks of small integers: see passes/quantize.h.
#include <bit>

#include "spotweld/cpu/llvm/vector_memory.h"
#include "spotweld/cpu/tiles/product.h"

namespace spotweld::cpu {
namespace {

/// With few rows the weights stream from memory, and are fetched so many bytes ahead.
constexpr int64_t kStreamDistance = 4096;

/// Adds, in each lane, the four products of unsigned bytes of `w` with signed bytes of `x`.
Reg add_products(Builder& b, Reg total, Reg w, Reg x, bool has_small_weights) {
  const Machine& machine = b.machine();
  const int lanes = Builder::lanes_of(total);
  if (machine.multiplies_bytes)
    return b.intrinsic(fmt::format("llvm.x86.avx512.vpdpbusd.{}", 32 * lanes), {}, {total, w, x});

  Type halves = LLVMVectorType(b.integer(16), 2 * static_cast<unsigned>(lanes));
  w = LLVMBuildBitCast(b, w, halves, "");
  x = LLVMBuildBitCast(b, x, halves, "");
  const bool is_512 = lanes == 16 && machine.has_avx512;
  const bool is_256 = lanes == 8 && machine.has("avx2");
  const auto add_pairs = [&](Reg u, Reg v) {
    if (is_512 || is_256)
      return b.intrinsic(is_512 ? "llvm.x86.avx512.pmaddw.d.512" : "llvm.x86.avx2.pmadd.wd", {},
                         {u, v});
    // No product of two bytes overflows 16 bits.
    Reg pairs = LLVMBuildBitCast(b, b.mul(u, v), LLVMTypeOf(total), "");
    Reg half = b.int_like(pairs, 16);
    return b.add(LLVMBuildAShr(b, LLVMBuildShl(b, pairs, half, ""), half, ""),
                 LLVMBuildAShr(b, pairs, half, ""));
  };
  // This instruction saturates at 16 bits, which only whole bytes can reach.
  if (has_small_weights && (is_512 || is_256)) {
    Reg pairs = b.intrinsic(is_512 ? "llvm.x86.avx512.pmaddubs.w.512" : "llvm.x86.avx2.pmadd.ub.sw",
                            {}, {w, x});
    return b.add(total, add_pairs(pairs, b.int_like(pairs, 1)));
  }
  Reg byte = b.int_like(w, 8);
  Reg even = add_pairs(b.bit_and(w, b.int_like(w, 255)),
                       LLVMBuildAShr(b, LLVMBuildShl(b, x, byte, ""), byte, ""));
  return b.add(b.add(total, even),
               add_pairs(LLVMBuildLShr(b, w, byte, ""), LLVMBuildAShr(b, x, byte, "")));
}

}  // namespace

void ProductEmitter::multiply_blocks(std::span<const Reg> rows, const Span& columns,
                                     const Span& terms, const Panel& panel, const Sums& sums,
                                     Int tile) {
  const auto [bits, steps, pitch] = std::bit_cast<QuantizedBlocks>(f_.kernel[exprs.sum].id);
  const int lanes = f_.schedule.lanes;
  const int planes = 8 / bits;  // Of numbers in a word of the columns.
  const int64_t words = steps / planes;
  Type word = b_.integer(32);
  const auto at = [&](Reg first, Int place) { return b_.offset(word, first, place); };
  const auto row_word = [&](Reg row, Int place) {
    return b_.splat(b_.load(word, at(row, place)), lanes);
  };
  const auto column_words = [&](Reg block, Int place, int v) {
    Reg mask = schedule.is_ragged ? b_.first_lanes(columns.count() - v * lanes, lanes) : nullptr;
    return load_vector(b_, {word, lanes, at(block, place * int64_t{pitch} + v * lanes)}, mask);
  };
  const auto sum_at = [&](size_t i) {
    return f_.advance(sums.first, sums.pitch * static_cast<int64_t>(i));
  };
  f_.when(sums.adds, {}, [&] {
    for (size_t i = 0; i < rows.size(); ++i) {
      for (int v = 0; v < schedule.vectors; ++v) f_.store_vector(f_.splat(0), sum_at(i), v);
    }
  });

  // Tiles take turns to fetch a line of each step of the next blocks.
  const bool streams = schedule.rows <= 2;
  const int64_t lines = ceil_div(int64_t{pitch} * 4, kCacheLine);
  const Int distance = streams ? f_.constant(kStreamDistance / 4)
                               : terms.count() * panel.pitch + tile % lines * (kCacheLine / 4);
  f_.loop(terms, f_.constant(1), {}, [&](Int group) {
    Reg block = at(panel.first, (group - terms.first) * panel.pitch);
    std::vector<Reg> starts;
    std::vector<std::vector<Reg>> totals;
    for (Reg row : rows) {
      starts.push_back(at(row, group * f_.number(numbers.row_step)));
      totals.emplace_back(schedule.vectors, row_word(starts.back(), f_.constant(steps + 1)));
    }
    const auto prefetch = [&](Int k) {
      for (int64_t v = 0; v < (streams ? schedule.vectors * lanes : 1); v += kCacheLine / 4)
        b_.prefetch(at(block, k * int64_t{pitch} + distance + v));
    };
    b_.repeat(f_.constant(words), variables_of(totals), [&](Reg step) {
      const Int k(b_, step);
      prefetch(k);
      for (int plane = 0; plane < planes; ++plane) {
        std::vector<Reg> weights;
        for (int v = 0; v < schedule.vectors; ++v) {
          Reg w = column_words(block, k, v);
          if (plane > 0) w = LLVMBuildLShr(b_, w, b_.int_like(w, 4), "");
          weights.push_back(planes > 1 ? b_.bit_and(w, b_.int_like(w, 0x0f0f0f0f)) : w);
        }
        for (size_t i = 0; i < rows.size(); ++i) {
          Reg x = row_word(starts[i], k * planes + plane);
          for (int v = 0; v < schedule.vectors; ++v)
            totals[i][v] = add_products(b_, totals[i][v], weights[v], x, planes > 1);
        }
      }
    });
    prefetch(f_.constant(words));

    const bool is_scaled = is_float(f_.schedule.dtype);
    std::vector<Reg> scales;
    for (int v = 0; v < schedule.vectors && is_scaled; ++v)
      scales.push_back(b_.bitcast(column_words(block, f_.constant(words), v), f_.element));
    for (size_t i = 0; i < rows.size(); ++i) {
      Reg own = b_.bitcast(row_word(starts[i], f_.constant(steps)), f_.element);
      for (int v = 0; v < schedule.vectors; ++v) {
        Reg before = f_.load_vector(sum_at(i), v);
        Reg total = totals[i][v];
        if (is_scaled)
          total =
              f_.apply(Fn::Mul, {LLVMBuildSIToFP(b_, total, LLVMTypeOf(before), ""), scales[v]});
        f_.store_vector(is_scaled ? multiply_add(total, own, before) : b_.add(total, before),
                        sum_at(i), v);
      }
    }
  });
}

}  // namespace spotweld::cpu
