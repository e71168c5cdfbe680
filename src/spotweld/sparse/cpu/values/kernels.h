// The CPU's kernels for sums and products.
//
// A plan is for exact sizes, and the number of entries changes with every call. So kernels work on
// contiguous tiles of a few fixed heights, and no new count of entries is ever planned for.
#pragma once
#include <memory>
#include <span>
#include <vector>

#include "spotweld/compiler/executable.h"
#include "spotweld/sparse/coo/formulas.h"

namespace spotweld::sparse {

struct Tile {
  int64_t rows;
  Executable kernel;
};

/// The tallest first.
using Tiles = std::vector<Tile>;

/// sums[bins[i]] += blocks[i], in order. The arguments are blocks[rows, width], bins[rows] and
/// sums[bin_count, width].
std::shared_ptr<const Tiles> sum_kernels(DType dtype, int64_t width, int64_t bin_count);

/// See `product_of`. The arguments are the factors' contiguous blocks.
std::shared_ptr<const Tiles> product_kernels(std::span<const Factor> factors, Element element,
                                             const Dims& block);

}  // namespace spotweld::sparse
