// Ops that read at positions held in other tensors.
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/dependence.h"
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/selection.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

void refuse_sparse_gradient(const OpCall& op, bool is_sparse) {
  if (is_sparse && op.graph().keeps_markers())
    fail(ErrorKind::Unsupported, "its gradient is a sparse tensor");
}

/// Kernels add up the gradient of a 16-bit table in a float32 copy of it, which triples the memory.
void refuse_large_half_table(const OpCall& op, const Tensor& table, const Selection& selection) {
  constexpr int64_t kMostElements = 1 << 16;
  constexpr int64_t kReadsThatRepayIt = 8;
  if (op.graph().keeps_markers() && is_half(table.dtype()) && table.storage().is_argument() &&
      table.count() > kMostElements &&
      element_count(selection.sizes) / kReadsThatRepayIt < table.count())
    op.decline("PyTorch needs less memory for the gradient of a 16-bit table");
}

/// `rows`, whose gradient passes through `adjust` on its way back. That is also given the indices.
template <typename Adjust>
Value adjusting_gradient(Value rows, Value index, Adjust adjust) {
  return with_derivative(rows, {rows, index},
                         [adjust](Value grad, Value, std::span<const Value> inputs) {
                           return std::vector<Value>{adjust(grad, inputs[1]), {}};
                         });
}

Tensor embedding(const OpCall& op) {
  const Tensor table = op.tensor(0);
  if (table.rank() != 2) reject("the weight must have 2 dimensions, but is {}", to_string(table));
  refuse_sparse_gradient(op, op.flag(4));
  const Selection selection = select_slices(op, table, 0, op.tensor(1), ErrorKind::Index);
  refuse_large_half_table(op, table, selection);
  Value rows = selection.read(table.value());
  if (const int64_t padding = op.integer(2); padding >= 0) {
    rows = adjusting_gradient(rows, selection.where[0], [padding](Value grad, Value index) {
      return select(eq(index, padding), 0, grad);
    });
  }
  if (op.flag(3)) {
    rows = adjusting_gradient(
        rows, selection.where[0], [size = table.size(0)](Value grad, Value index) {
          const Value counts = scatter_add(index.constant_like(1), {index}, {size});
          const DType dtype = compute_dtype(grad.dtype());
          return cast(grad, dtype) / cast(gather(counts, {index}), dtype);
        });
  }
  return op.result(rows, table.dtype());
}

Tensor index_select(const OpCall& op) {
  const bool is_scalar = op.tensor(0).rank() == 0;
  const Tensor source = at_least_vector(op.tensor(0));
  const size_t dim = wrap_dim(op.integer(1), source.rank());
  const Tensor index = at_least_vector(op.tensor(2));
  if (index.rank() != 1) fail(ErrorKind::Index, "the index is {}, not a vector", to_string(index));
  if (is_scalar && index.count() != 1) reject("a 0-d tensor takes 1 index, not {}", index.count());
  const bool as_runtime = dim == 1 || source.size(dim) == 0;  // As eager's code paths have it.
  const Selection selection =
      select_slices(op, source, dim, index, as_runtime ? ErrorKind::Runtime : ErrorKind::Index);
  refuse_large_half_table(op, source, selection);
  const Value taken = selection.read(source.value());
  return op.result(is_scalar ? squeeze(taken, dim_set(0)) : taken, source.dtype());
}

Tensor gather_along(const OpCall& op) {
  const Tensor source = at_least_vector(op.tensor(0));
  const size_t dim = wrap_dim(op.integer(1), source.rank());
  const Tensor index = op.tensor(2);
  refuse_sparse_gradient(op, op.flag(3));
  const Selection nothing{index.sizes(), {}};
  const Selection selection = index.count() == 0 ? nothing : select_along(op, source, dim, index);
  // With one pick in each row, the gradient compares positions and needs no copy.
  if (index.rank() > 0 && index.count() > 0 && index.size(dim) > 1)
    refuse_large_half_table(op, source, selection);
  return op.result(selection.read(source.value()), source.dtype());
}

Tensor index(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const IndexedSelection selection = select_indexed(op, x, op.optional_tensors(1));
  refuse_large_half_table(op, x, selection);
  return op.result(selection.read(x.value()), x.dtype(), selection.strides);
}

/// (self, mask, indices, fill)
Tensor index_under_mask(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const Selection selection = select_under_mask(op);
  refuse_large_half_table(op, x, selection);
  return op.result(
      select(op.tensor(1).value(), selection.read(x.value()), op.parameter(3, x.dtype())),
      x.dtype());
}

Tensor take(const OpCall& op) {
  const Tensor x = op.tensor(0);
  if (op.tensor(1).dtype() != DType::I64)
    reject("the index must be i64, but is {}", to_string(op.tensor(1)));
  if (op.tensor(1).count() == 0)
    return op.result(depending_on(op.tensor(1).value(x.dtype()), {x.value()}), x.dtype());
  const Selection selection = select_indexed(op, reshaped(x, {x.count()}), {op.tensor(1)});
  refuse_large_half_table(op, x, selection);
  return op.result(selection.read(reshape(x.value(), {x.count()})), x.dtype());
}

Tensor one_hot(const OpCall& op) {
  const Tensor labels = op.tensor(0);
  const int64_t classes = op.integer(1);
  if (labels.dtype() != DType::I64) reject("the labels must be i64, not {}", to_string(labels));
  if (classes <= 0) fail(ErrorKind::Unsupported, "the number of classes depends on data");
  const Value label = unsqueeze(labels, labels.rank()).value();
  const Value checked = op.check(label, (label >= 0) & (label < classes), ErrorKind::Runtime,
                                 "label ", fmt::format(" is out of range for {} classes", classes));
  return op.result(eq(checked, op.graph().iota(classes)), DType::I64);
}

}  // namespace

void add_indexing(Table& table) {
  table.add({"embedding"}, embedding);
  table.add({"gather"}, gather_along);
  table.add({"index_select"}, index_select);
  table.add({"index.Tensor"}, index);
  table.add({"_unsafe_masked_index"}, index_under_mask);
  table.add({"take"}, take);
  table.add({"one_hot"}, one_hot);
}

}  // namespace spotweld::ops
