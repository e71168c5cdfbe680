#include "api/products/ops.h"
#include "api/products/product.h"
#include "spotweld/ir/builder.h"
#include "spotweld/ops/promotion.h"

namespace spotweld::api {
namespace {

using ops::OpCall;
using ops::reject;
using ops::Tensor;

Dims without_last(const Dims& sizes, size_t count) { return {sizes.begin(), sizes.end() - count}; }

Dims joined(Dims sizes, std::initializer_list<int64_t> more) {
  sizes.insert(sizes.end(), more);
  return sizes;
}

/// Any rows of `x` by one matrix, as one product. So is that matrix's gradient.
Value by_matrix(Value x, Value matrix) {
  const Dims rows = without_last(x.sizes(), 1);
  const Value flat = product(reshape(x, {element_count(rows), matrix.size(0)}), matrix);
  return reshape(flat, joined(rows, {matrix.size(1)}));
}

Value by_stack(Value x, Value y) {
  const Dims batch = broadcast_sizes(without_last(x.sizes(), 2), without_last(y.sizes(), 2));
  const auto stacked = [&](Value z) {
    return broadcast(z, joined(batch, {z.sizes().end()[-2], z.sizes().back()}));
  };
  const Value left = stacked(x);
  return product(left, stacked(y));
}

void require_factors(const Tensor& a, const Tensor& b) {
  ops::require_same_dtype(a, b);
  ops::require_dtype(a.dtype(), ops::Takes::Numbers);
  if (a.rank() == 0 || b.rank() == 0)
    reject("cannot multiply {} by {}: each needs a dimension", to_string(a), to_string(b));
}

}  // namespace

Value add_bias(const OpCall& op, Value y, size_t dim) {
  if (!op.has(2)) return y;
  const Tensor bias = op.tensor(2);
  ops::require_same_dtype(op.tensor(0), bias);
  if (bias.sizes() != Dims{y.size(dim)})
    reject("the bias must have the sizes [{}], but is {}", y.size(dim), to_string(bias));
  Dims sizes(y.rank(), 1);
  sizes[dim] = y.size(dim);
  return y + reshape(bias.operand(), sizes);
}

Tensor matmul(const OpCall& op) {
  const Tensor a = op.tensor(0);
  const Tensor b = op.tensor(1);
  require_factors(a, b);
  const int64_t inner = b.size(b.rank() == 1 ? 0 : b.rank() - 2);
  if (a.sizes().back() != inner) {
    reject("cannot multiply {} by {}: the left has {} columns and the right has {} rows",
           to_string(a), to_string(b), a.sizes().back(), inner);
  }
  // A vector is a row on the left and a column on the right, and that dimension is then dropped.
  const Value x = a.rank() == 1 ? reshape(a.operand(), {1, inner}) : a.operand();
  const Value y = b.rank() == 1 ? reshape(b.operand(), {inner, 1}) : b.operand();
  const Value result = y.rank() == 2 ? by_matrix(x, y) : by_stack(x, y);
  Dims sizes = result.sizes();
  if (a.rank() == 1) sizes.erase(sizes.end() - 2);
  if (b.rank() == 1) sizes.erase(sizes.end() - 1);
  return op.result(reshape(result, sizes), a.dtype());
}

Tensor linear(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const Tensor weight = op.tensor(1);
  require_factors(x, weight);
  if (weight.rank() != 2 || weight.size(1) != x.sizes().back()) {
    reject("for the input {} the weight must have the sizes [outputs, {}], but is {}", to_string(x),
           x.sizes().back(), to_string(weight));
  }
  const Value y = by_matrix(x.operand(), permute(weight.operand(), {1, 0}));
  return op.result(add_bias(op, y, y.rank() - 1), x.dtype());
}

}  // namespace spotweld::api
