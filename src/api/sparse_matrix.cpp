#include "spotweld/sparse_matrix.h"

#include "spotweld/ops.h"

namespace spotweld::cxx::sparse {
namespace {

Value rows_of(const Value& x, const Value& which) { return call("index_select", {x, 0, which}); }

Matrix holding(Matrix a, const Value& values) {
  a.values = values;
  return a;
}

/// `terms` has a row for each entry, and `like` has rows of the same width. The ops name no size
/// but the row count, so the others may vary.
Value reduce_rows(const Matrix& a, const Value& terms, const Value& like,
                  const std::string& reduce) {
  const Value firsts = call("new_zeros", {a.rows, Dims{a.row_count}, none, none, none, none});
  const Value zeros = call("zeros_like", {rows_of(like, firsts), none, none, none, none, none});
  if (reduce == "sum") return call("index_add", {zeros, 0, a.rows, terms, 1});
  const Value rows = terms.type().sizes.size() > 1 ? call("unsqueeze", {a.rows, 1}) : a.rows;
  return call("scatter_reduce.two",
              {zeros, 0, call("expand_as", {rows, terms}), terms, reduce, false});
}

Value reduce_values(const Matrix& a, const Value& values, const std::string& reduce) {
  return reduce_rows(a, values, call("new_zeros", {values, Dims{1}, none, none, none, none}),
                     reduce);
}

[[noreturn]] void refuse(const char* fault) { throw Error(Error::Kind::Invalid, fault); }

}  // namespace

Matrix csr(int64_t column_count, const Value& pointers, const Value& columns, const Value& values) {
  const Value both = call("_convert_indices_from_csr_to_coo", {pointers, columns, false, false});
  return {pointers.type().sizes[0] - 1, column_count, call("select.int", {both, 0, 0}), columns,
          values};
}

Matrix csc(int64_t row_count, const Value& pointers, const Value& rows, const Value& values) {
  const Value both = call("_convert_indices_from_csr_to_coo", {pointers, rows, false, true});
  return {row_count, pointers.type().sizes[0] - 1, rows, call("select.int", {both, 0, 1}), values};
}

Matrix transpose(const Matrix& a) {
  return {a.column_count, a.row_count, a.columns, a.rows, a.values};
}

Value matmul(const Matrix& a, const Value& x, const std::string& reduce) {
  const Dims sizes = x.type().sizes;
  if (sizes.empty() || sizes.size() > 2 || sizes[0] != a.column_count)
    refuse("the dense factor must be a matrix or a vector, with a row for each sparse column");
  const Value weights = sizes.size() > 1 ? call("unsqueeze", {a.values, 1}) : a.values;
  return reduce_rows(a, rows_of(x, a.columns) * weights, x, reduce);
}

Matrix mul(const Matrix& a, const Value& x) {
  if (x.type().sizes != Dims{a.row_count, a.column_count})
    refuse("the dense factor must have the sizes of the sparse one");
  // Indexing alone would let a negative index count from the end.
  const auto checked = [&](const Value& indices, int64_t size) {
    const Value ones = call("new_ones", {indices, Dims{size}, none, none, none, none});
    return indices * rows_of(ones, indices);
  };
  const std::vector where{checked(a.rows, a.row_count), checked(a.columns, a.column_count)};
  return holding(a, a.values * call("index.Tensor", {x, where}));
}

Value row_sums(const Matrix& a) { return reduce_values(a, a.values, "sum"); }

Matrix softmax(const Matrix& a) {
  const Value tops = reduce_values(a, detach(a.values), "amax");
  const Matrix powers = holding(a, exp(a.values - rows_of(tops, a.rows)));
  return holding(a, powers.values / rows_of(row_sums(powers), a.rows));
}

}  // namespace spotweld::cxx::sparse
