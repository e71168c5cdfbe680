// Ops that read at positions held in other tensors. Every position is checked.
#include <algorithm>

#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

void require_index_dtype(const Tensor& index, ErrorKind kind = ErrorKind::Runtime) {
  if (index.dtype() != DType::I64 && index.dtype() != DType::I32) {
    fail(kind, "indices must be i64 or i32, but got {}", to_string(index));
  }
}

/// Fails the call unless each index is from `lowest` up to the size of that dimension of `source`.
Value checked(const OpCall& op, const Tensor& index, int64_t lowest, const Tensor& source,
              size_t dim, ErrorKind kind) {
  const Value position = index.value(DType::I64);
  return op.check(position, (position >= lowest) & (position < source.size(dim)), kind, "index ",
                  fmt::format(" is out of range for dimension {} of {}", dim, to_string(source)));
}

/// A 0-d tensor counts as a vector of one element.
Tensor at_least_vector(const Tensor& x) { return x.rank() == 0 ? unsqueeze(x, 0) : x; }

/// Replaces the dimensions of `source` from `first` on by the broadcast shape of the `indices`,
/// one for each dimension replaced.
Value take(const Tensor& source, size_t first, const std::vector<Value>& indices) {
  const size_t last = first + indices.size();
  Dims shape;
  for (const Value index : indices) shape = broadcast_sizes(shape, index.sizes());
  Dims sizes(source.sizes().begin(), source.sizes().begin() + static_cast<ptrdiff_t>(first));
  sizes.insert(sizes.end(), shape.begin(), shape.end());
  sizes.insert(sizes.end(), source.sizes().begin() + static_cast<ptrdiff_t>(last),
               source.sizes().end());
  // With an empty source and a result that is not, a check on the indices fails.
  if (element_count(sizes) == 0 || source.count() == 0) {
    return source.graph().constant(Scalar(0).to(source.dtype()), sizes);
  }
  std::vector<Value> where;
  for (size_t d = 0; d < source.rank(); ++d) {
    if (d < first || d >= last) {
      where.push_back(
          positions(source.graph(), sizes, d < first ? d : d + sizes.size() - source.rank()));
      continue;
    }
    Value index = indices[d - first];
    for (size_t trailing = last; trailing < source.rank(); ++trailing) {
      index = unsqueeze(index, index.rank());
    }
    where.push_back(index);
  }
  return gather(source.value(), where);
}

Tensor embedding(const OpCall& op) {
  const Tensor table = op.tensor(0);
  const Tensor index = op.tensor(1);
  if (table.rank() != 2) reject("the weight must have 2 dimensions, but is {}", to_string(table));
  require_index_dtype(index);
  return op.result(take(table, 0, {checked(op, index, 0, table, 0, ErrorKind::Index)}),
                   table.dtype());
}

Tensor index_select(const OpCall& op) {
  const bool is_scalar = op.tensor(0).rank() == 0;
  const Tensor source = at_least_vector(op.tensor(0));
  const size_t dim = wrap_dim(op.integer(1), source.rank());
  const Tensor index = at_least_vector(op.tensor(2));
  if (index.rank() != 1) fail(ErrorKind::Index, "the index is {}, not a vector", to_string(index));
  require_index_dtype(index);
  if (is_scalar && index.count() != 1) reject("a 0-d tensor takes 1 index, not {}", index.count());
  const bool as_runtime = dim == 1 || source.size(dim) == 0;  // As eager's code paths have it.
  const Value position =
      checked(op, index, 0, source, dim, as_runtime ? ErrorKind::Runtime : ErrorKind::Index);
  const Value taken = take(source, dim, {position});
  return op.result(is_scalar ? squeeze(taken, dim_set(0)) : taken, source.dtype());
}

Tensor gather_along(const OpCall& op) {
  const Tensor source = at_least_vector(op.tensor(0));
  const size_t dim = wrap_dim(op.integer(1), source.rank());
  const Tensor index = op.tensor(2);
  const Value nothing = op.graph().constant(Scalar(0).to(source.dtype()), index.sizes());
  if (index.count() == 0) return op.result(nothing, source.dtype());

  require_index_dtype(index);
  const Dims sizes = at_least_vector(index).sizes();
  std::vector<Value> where;
  for (size_t d = 0; d < source.rank(); ++d) {
    if (sizes.size() != source.rank() || (d != dim && sizes[d] > source.size(d))) {
      reject("the index {} does not fit within {}, apart from dimension {}", to_string(index),
             to_string(source), dim);
    }
    where.push_back(d == dim ? checked(op, index, 0, source, d, ErrorKind::Runtime)
                             : positions(op.graph(), sizes, d));
  }
  return op.result(source.count() == 0 ? nothing : gather(source.value(), where), source.dtype());
}

/// Eager iterates over the source, with zero strides where it is indexed, and over the indices.
Dims indexed_strides(const Dims& sizes, const Tensor& source, size_t first,
                     const std::vector<Tensor>& indices) {
  const size_t trailing = source.rank() - first - indices.size();
  const Dims shape(sizes.begin() + static_cast<ptrdiff_t>(first),
                   sizes.end() - static_cast<ptrdiff_t>(trailing));
  Dims strides(sizes.size(), 0);
  std::copy_n(source.layout().strides.begin(), first, strides.begin());
  std::copy_n(source.layout().strides.rbegin(), trailing, strides.rbegin());
  std::vector<Layout> operands{{sizes, strides}};

  Dims padded(sizes.size(), 1);
  std::ranges::copy(shape, padded.begin() + static_cast<ptrdiff_t>(first));
  for (const Tensor& index : indices) {
    Layout layout = expanded(index.layout(), shape);
    if (index.dtype() != DType::I64) layout.strides = copy_strides(layout);
    operands.push_back({padded, reshaped_strides(layout, padded).value()});
  }
  return elementwise_strides(sizes, operands);
}

/// The shape that indices broadcast to. Eager reports a mismatch as an IndexError.
Dims index_shape(const std::vector<Tensor>& indices) {
  try {
    Dims shape;
    for (const Tensor& index : indices) shape = broadcast_sizes(shape, index.sizes());
    return shape;
  } catch (const Error& error) {
    throw Error(ErrorKind::Index, error.what());
  }
}

Tensor index(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const auto given = op.optional_tensors(1);
  if (given.size() > x.rank()) {
    fail(ErrorKind::Index, "{} indices are too many for {}", given.size(), to_string(x));
  }
  Dims order;
  Dims untouched;
  std::vector<Tensor> indices;
  for (size_t d = 0; d < x.rank(); ++d) {
    const bool indexed = d < given.size() && given[d];
    (indexed ? order : untouched).push_back(static_cast<int64_t>(d));
    if (!indexed) continue;
    if (is_unsigned(given[d]->dtype())) {
      fail(ErrorKind::Unsupported, "the size of the result depends on the values of a mask");
    }
    require_index_dtype(*given[d], ErrorKind::Index);
    indices.push_back(*given[d]);
  }
  if (indices.empty() || x.count() == 0) fail(ErrorKind::Unsupported, "has nothing to index");

  const bool is_idle = element_count(index_shape(indices)) == 0;
  std::vector<Value> where;
  for (size_t i = 0; i < indices.size(); ++i) {
    const auto dim = static_cast<size_t>(order[i]);
    const Value position = is_idle
                               ? indices[i].value(DType::I64)
                               : checked(op, indices[i], -x.size(dim), x, dim, ErrorKind::Index);
    where.push_back(select(position < 0, position + x.size(dim), position));
  }
  // Indexed dimensions that are not neighbours move to the front.
  const bool adjacent = order.back() - order.front() + 1 == std::ssize(order);
  const size_t first = adjacent ? static_cast<size_t>(order.front()) : 0;
  order.insert(order.end(), untouched.begin(), untouched.end());
  const Tensor source = adjacent ? x : permuted(x, order);
  const Value taken = take(source, first, where);
  return op.result(taken, x.dtype(), indexed_strides(taken.sizes(), source, first, indices));
}

/// x[mask] = value, the one indexed assignment that needs no scatter.
Tensor assign_where(const OpCall& op) {
  Tensor x = op.tensor(0);
  const auto indices = op.optional_tensors(1);
  const Tensor value = op.tensor(2);
  const bool by_mask = indices.size() == 1 && indices[0] && indices[0]->dtype() == DType::Bool;
  if (!by_mask || value.rank() != 0 || value.dtype() != x.dtype() || op.flag(3)) {
    fail(ErrorKind::Unsupported, "scatters: only one value under one mask is generated");
  }
  Tensor mask = *indices[0];
  if (std::ranges::mismatch(mask.sizes(), x.sizes()).in1 != mask.sizes().end()) {
    fail(ErrorKind::Index, "the mask {} does not match {}", to_string(mask), to_string(x));
  }
  while (mask.rank() < x.rank()) mask = unsqueeze(mask, mask.rank());
  require_no_partial_overlap(x, mask);
  require_no_partial_overlap(x, value);
  op.write(x, select(mask.value(), value.value(), x.value()));
  return x;
}

}  // namespace

void add_indexing(Table& table) {
  table.add({"embedding"}, embedding);
  table.add({"gather"}, gather_along);
  table.add({"index_select"}, index_select);
  table.add({"index.Tensor"}, index);
  table.add_mutating({"index_put_"}, assign_where);
}

}  // namespace spotweld::ops
