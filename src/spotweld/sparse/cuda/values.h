// Computes a result's values by one graph for the compiler. Nothing here sees an index.
#pragma once
#include <memory>
#include <span>

#include "spotweld/cuda/queue.h"
#include "spotweld/sparse/coo/tensor.h"
#include "spotweld/sparse/cuda/match.h"

namespace spotweld::sparse::gpu {

/// A plan is for exact sizes, and the number of entries changes with every call. So `count` blocks
/// are padded to one of four lengths in each doubling.
int64_t padded_rows(int64_t count, const Dims& block);

/// One operand's block for each entry of a result.
struct Source {
  const Dense& values;     ///< [entries, block...]
  Routing placement;       ///< With neither array, the first block serves all.
  int64_t span;            ///< No block reaches beyond so many elements.
  bool is_scalar = false;  ///< See Factor::is_scalar.
};

/// Sums each source's duplicates, and writes the product of the one or two sources to `values`, as
/// `product_of` defines it. The sources were placed in a result of `rows` rows.
void compute_values(std::span<const Source> sources, const ResultSpec& result, int64_t rows,
                    void* values, cuda::StreamQueue& queue);

}  // namespace spotweld::sparse::gpu
