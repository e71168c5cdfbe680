// Elementwise products of sparse tensors in coordinate form. See docs/sparse.md.
//
// Each operand's duplicates are summed in its own dtype; then the operands are promoted, and
// multiplied where both store an index. Results are coalesced, and have the same bits at any number
// of threads. Bad input throws before the output is asked for memory.
#pragma once
#include "spotweld/platform/threads.h"
#include "spotweld/sparse/coo/tensor.h"

namespace spotweld::sparse {

/// Only dense dimensions broadcast, but an operand with no dimensions is a scalar.
void mul(const Coo& x, const Coo& y, Output& output, Threads& threads);

/// On x's pattern. All dimensions broadcast, and y's extra leading ones become sparse.
void mul(const Coo& x, const Dense& y, Output& output, Threads& threads);
void mul(const Coo& x, const Number& y, Output& output, Threads& threads);

void coalesce(const Coo& x, Output& output, Threads& threads);

/// Writes x's block at each entry of `where`, or zeros if it has none, to a contiguous array
/// [where.count, block...]. Blocks are summed along the dimensions in which `block` has size 1.
/// This is all that gradients need: it is its own transpose, with the two patterns exchanged.
void blocks_at(const Coo& x, const Pattern& where, const Dims& block, void* blocks,
               Threads& threads);

/// For a product in place, assign it: `x = mul(x.view(), y, threads)`.
template <typename Operand>
CpuTensor mul(const Coo& x, const Operand& y, Threads& threads) {
  CpuTensor result;
  mul(x, y, result, threads);
  return result;
}

inline CpuTensor coalesce(const Coo& x, Threads& threads) {
  CpuTensor result;
  coalesce(x, result, threads);
  return result;
}

}  // namespace spotweld::sparse
