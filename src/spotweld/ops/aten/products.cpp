// Matrix products. A 16-bit one is added up in float32, and rounded once, after its bias.
#include "spotweld/ops/products.h"

#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/dependence.h"
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/table.h"

namespace spotweld::ops {
namespace {

constexpr Library kProducts{"matrix products"};

/// The ranks that an op takes. 0 stands for any.
struct Ranks {
  size_t left = 0;
  size_t right = 0;
};

/// Eager copies a stack of matrices that it cannot join as they lie, and saves the copy. So the
/// user may overwrite such an operand before the backward pass.
Value factor_of(const Tensor& x, Ranks ranks = {}, bool is_turned = false) {
  const bool may_be_copied =
      ranks.left == 0 && x.rank() > 2 && (is_turned || !is_contiguous(x.layout()));
  return may_be_copied ? distinct(x.operand()) : x.operand();
}

Value product_of(const Tensor& a, const Tensor& b, Ranks ranks) {
  require_same_dtype(a, b);
  require_dtype(a.dtype(), Takes::Numbers);
  const auto refuse = [&](const std::string& fault) {
    reject("cannot multiply {} by {}: {}", to_string(a), to_string(b), fault);
  };
  if (a.rank() == 0 || b.rank() == 0) refuse("each needs a dimension");
  if (ranks.left != 0 && (a.rank() != ranks.left || b.rank() != ranks.right))
    refuse(fmt::format("they need {} and {} dimensions", ranks.left, ranks.right));
  if (ranks.left == 3 && a.size(0) != b.size(0)) refuse("their batch sizes differ");
  const int64_t rows = b.size(b.rank() == 1 ? 0 : b.rank() - 2);
  if (a.sizes().back() != rows)
    refuse(
        fmt::format("the left has {} columns and the right has {} rows", a.sizes().back(), rows));
  const Value left = factor_of(a, ranks);
  // To multiply a vector by a stack, it transposes the stack and then joins it.
  return matmul(left, factor_of(b, ranks, /*is_turned=*/a.rank() == 1));
}

Decomposition product(Ranks ranks) {
  return [ranks](const OpCall& op) {
    return op.result(product_of(op.tensor(0), op.tensor(1), ranks), op.tensor(0).dtype());
  };
}

/// (self, a, b, beta, alpha). With a beta of 0, `self` is not read, so its NaNs are not passed on.
Tensor scaled_sum(const OpCall& op, Value y) {
  const Tensor self = op.tensor(0);
  require_same_dtype(self, op.tensor(1));
  if (broadcast_sizes(y.sizes(), self.sizes()) != y.sizes())
    reject("cannot add {} to a product of sizes {}", to_string(self), to_string(y.sizes()));
  const DType dtype = y.dtype();
  if (op.real(4) == 0) fail(ErrorKind::Unsupported, "eager's kernels differ on an alpha of 0");
  if (op.real(4) != 1) y = y * op.parameter(4, dtype);
  if (op.real(3) == 0) return op.result(depending_on(y, {self.operand()}), self.dtype());
  return op.result(y + (op.real(3) == 1 ? self.operand() : self.operand() * op.parameter(3, dtype)),
                   self.dtype());
}

void add_scaled_sum(Table& table, std::string_view name, Ranks ranks) {
  table.add(
      {name},
      [ranks](const OpCall& op) {
        return scaled_sum(op, product_of(op.tensor(1), op.tensor(2), ranks));
      },
      kProducts);
}

/// The batch joins the dimension that is summed.
Tensor add_batch_of_products(const OpCall& op) {
  const Tensor a = op.tensor(1);
  const Tensor b = op.tensor(2);
  if (a.rank() != 3 || b.rank() != 3 || a.size(0) != b.size(0) || a.size(2) != b.size(1))
    reject("cannot multiply the batches {} and {}", to_string(a), to_string(b));
  const int64_t depth = a.size(0) * a.size(2);
  return scaled_sum(op, product_of(reshaped(transposed(a, 0, 1), {a.size(1), depth}),
                                   reshaped(b, {depth, b.size(2)}), {2, 2}));
}

/// (self, vec1, vec2, beta, alpha)
Tensor add_outer_product(const OpCall& op) {
  const Tensor a = op.tensor(1);
  const Tensor b = op.tensor(2);
  if (a.rank() != 1 || b.rank() != 1)
    reject("needs two vectors, but got {} and {}", to_string(a), to_string(b));
  const Tensor self = op.tensor(0).view(expanded(op.tensor(0).layout(), {a.size(0), b.size(0)}));
  const Elementwise x(op, {self, unsqueeze(a, 1), b}, Takes::All);
  for (const size_t i : {3, 4}) {
    const DType given = op.dtype_of_number(i);
    if (given == DType::Bool ? x.dtype() != given : is_float(given) && !is_float(x.dtype()))
      reject("cannot scale {} by {}", name_of(x.dtype()), to_string(op.scalar(i)));
  }
  const Value outer = x.parameter_at(4) * x[1] * x[2];
  return x.result(op.real(3) == 0 ? depending_on(outer, {x[0]}) : x.parameter_at(3) * x[0] + outer);
}

Tensor linear_op(const OpCall& op) {
  const Tensor x = op.tensor(0);
  require_same_dtype(x, op.tensor(1));
  require_dtype(x.dtype(), Takes::Numbers);
  if (op.has(2) && (op.tensor(2).rank() != 1 || op.tensor(1).rank() != 2))
    op.decline("eager's result depends on its route, for such a bias");
  return op.result(linear(factor_of(x), op.tensor(1), op.optional_tensor(2)), x.dtype());
}

/// Tiles take signed bytes, so unsigned ones are moved into that range.
Tensor byte_product(const OpCall& op) {
  const Tensor a = op.tensor(0);
  const Tensor b = op.tensor(1);
  if (a.rank() != 2 || b.rank() != 2 || a.size(1) != b.size(0) || b.dtype() != DType::I8 ||
      (a.dtype() != DType::I8 && a.dtype() != DType::U8))
    reject("cannot multiply {} by {}: it takes matrices of bytes", to_string(a), to_string(b));
  const Value right = b.value(DType::I32);
  if (a.dtype() == DType::I8) return op.result(matmul(a.value(DType::I32), right), DType::I32);
  const Value centred = cast(cast(a.value(DType::I32) - 128, DType::I8), DType::I32);
  return op.result(matmul(centred, right) + sum(right, dim_set(0)) * 128, DType::I32);
}

}  // namespace

void add_products(Table& table) {
  table.add({"_int_mm"}, byte_product, kProducts);
  table.add({"matmul"}, product({}), kProducts);
  table.add({"dot", "vdot"}, product({1, 1}), kProducts);
  table.add({"mv"}, product({2, 1}), kProducts);
  table.add({"mm"}, product({2, 2}), kProducts);
  table.add({"bmm"}, product({3, 3}), kProducts);
  add_scaled_sum(table, "addmv", {2, 1});
  add_scaled_sum(table, "addmm", {2, 2});
  add_scaled_sum(table, "baddbmm", {3, 3});
  table.add({"addbmm"}, add_batch_of_products, kProducts);
  table.add({"addr"}, add_outer_product);
  table.add({"linear"}, linear_op, kProducts);
}

}  // namespace spotweld::ops
