// Brings operands' blocks to the kernels, a tile at a time. Nothing in this folder sees an index.
#pragma once
#include <span>

#include "spotweld/platform/threads.h"
#include "spotweld/sparse/coo/tensor.h"
#include "spotweld/sparse/cpu/selection.h"
#include "spotweld/sparse/cpu/workspace.h"

namespace spotweld::sparse {

/// One operand's block for each entry of a result.
struct Source {
  const Dense& values;  ///< [rows, block...]. Rows that are 0 apart are read once.
  Selection selection = {};
  /// In place of a selection: how many elements from the first one each block lies.
  const int64_t* offsets = nullptr;
  bool is_scalar = false;  ///< See Factor::is_scalar.
};

/// Sums each source's duplicates, and writes the product of the one or two sources to `values`, as
/// `product_kernels` defines it.
void compute_values(std::span<const Source> sources, const ResultSpec& result, void* values,
                    Workspace& workspace, Threads& threads);

/// to[i] = from[picks[i]], for contiguous blocks of that many bytes.
void pick_blocks(const void* from, const Entry* picks, int64_t count, int64_t bytes, void* to);

}  // namespace spotweld::sparse
