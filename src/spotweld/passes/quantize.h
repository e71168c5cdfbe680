// Products of small integers: see prim::Quantized, and docs/products.md.
//
// The terms of each sum are cut into groups, and each group of each row or column is one block of
// i32 words. A word holds a byte from each quarter of the group.
//
//   rows     [row, group, word]             signed bytes; then the scale; then the offset
//   columns  [panel, group, word, column]   bytes plus 128; then the scale
//
// With 4 bits the columns hold numbers plus 8, and each of their words serves two words of the
// rows, the first with its low nibbles. The offset takes back what the 128 or the 8 adds to the
// sum.
#pragma once
#include <functional>
#include <optional>

#include "spotweld/ir/graph.h"
#include "spotweld/kernel/target.h"

namespace spotweld {

/// A contraction that is one product of two matrices, if the dimensions of its factors are joined.
class MatrixProduct {
 public:
  /// The operand `columns` gives the columns. Nothing if the product has stacks or windows that
  /// overlap, or is too small to gain. With floats, `bits` is 8 or 4. Bytes stay exact.
  static std::optional<MatrixProduct> of(const Graph& graph, const Node& contraction,
                                         size_t columns, int bits, const Limits& limits);

  int64_t row_count() const { return rows_; }

  /// The blocks of that operand. It may be in another graph, to be computed ahead.
  Value pack_columns(Value operand) const;
  /// The contraction's result, from its other operand and those blocks.
  Value multiply(Value operand, Value columns) const;

 private:
  struct Rounded {
    Value numbers;  ///< i32
    Value scale;
  };

  /// [rows or columns, group, term]
  Value grouped(Value operand, size_t which, int64_t padded) const;
  static Rounded round_groups(Value groups, int bits);

  prim::Contract product_;
  Dims loops_;
  size_t packed_ = 1;
  std::array<Dims, 2> dims_;  // Of the result, by operand.
  int bits_ = 8;
  int64_t rows_ = 1;
  int64_t columns_ = 1;
  int64_t group_ = 0;
  int64_t width_ = 0;
};

/// For a contraction of two operands that are widened from signed bytes, with many rows.
std::optional<Value> as_byte_product(Graph& graph, const Node& contraction, const Limits& limits);

}  // namespace spotweld
