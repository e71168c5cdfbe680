// Sparse matrices in a graph. Their ops fuse with the dense ones around them, and have gradients.
#pragma once
#include "spotweld/graph.h"

namespace spotweld::cxx::sparse {

/// Three vectors, with a row, a column and a value for each entry. Their length may vary from run
/// to run. Indices are i64 or i32, and each run checks them.
struct Matrix {
  int64_t row_count;
  int64_t column_count;
  Value rows;
  Value columns;
  Value values;
};

/// From compressed rows: the entries of row r are those from pointer r up to pointer r + 1.
SPOTWELD_API Matrix csr(int64_t column_count, const Value& pointers, const Value& columns,
                        const Value& values);
SPOTWELD_API Matrix csc(int64_t row_count, const Value& pointers, const Value& rows,
                        const Value& values);
SPOTWELD_API Matrix transpose(const Matrix& a);

/// By a matrix or a vector. `reduce` is "sum", "mean", "amax" or "amin". An empty row gives 0.
SPOTWELD_API Value matmul(const Matrix& a, const Value& x, const std::string& reduce = "sum");
/// Elementwise, by a dense matrix of the same sizes. If `a` has few entries, and nothing else reads
/// `x`, then `x` is computed only there.
SPOTWELD_API Matrix mul(const Matrix& a, const Value& x);
SPOTWELD_API Value row_sums(const Matrix& a);
/// Over the entries of each row, which must be distinct.
SPOTWELD_API Matrix softmax(const Matrix& a);

}  // namespace spotweld::cxx::sparse
