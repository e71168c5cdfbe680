// The arithmetic of sparse operations, as graphs for the compiler. Each device brings the blocks.
#pragma once
#include <span>

#include "spotweld/ir/graph.h"
#include "spotweld/sparse/coo/tensor.h"
#include "spotweld/support/lru_cache.h"

namespace spotweld::sparse {

/// What duplicates are summed in: float32 for 16-bit floats, a count for bools, else their dtype.
DType sum_dtype(DType dtype);

/// One argument of a product.
struct Factor {
  Element element;
  Dims block;
  bool is_summed = false;   ///< It arrives in `sum_dtype`, and is rounded to its own first.
  bool is_uniform = false;  ///< One block serves all rows.
  /// As in eager, a scalar is not rounded to a 16-bit result before it multiplies.
  bool is_scalar = false;

  /// [rows, block..., parts], with one row if it is uniform.
  Dims sizes(int64_t rows) const;
};

/// Multiplies one or two factors, whose values are `arrived`, row by row into blocks of the given
/// type. The factors' blocks broadcast, and their product is summed along the dimensions in which
/// `block` has size 1.
Value product_of(std::span<const Factor> factors, std::span<const Value> arrived, Element element,
                 const Dims& block);

/// Appends all that `product_of` depends on, but for the number of rows.
void describe_product(std::span<const Factor> factors, Element element, const Dims& block,
                      CacheKey& key);

}  // namespace spotweld::sparse
