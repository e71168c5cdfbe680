// Ops that add or assign at positions held in other tensors, or under a mask.
#include <algorithm>

#include "spotweld/ops/dependence.h"
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/patch.h"
#include "spotweld/ops/scattering.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/statistics.h"

namespace spotweld::ops {
namespace {

/// Up to so many elements, fusion saves more than a slower kernel costs.
constexpr int64_t kMostInSlowerKernel = 1 << 14;

enum class Change : uint8_t { Add, Assign };

/// 16-bit floats are added up in float32, and bools in an integer that cannot wrap to zero.
DType total_dtype(DType dtype) { return dtype == DType::Bool ? DType::I64 : compute_dtype(dtype); }

/// Changes the selected elements of the first operand, or of a copy with these strides.
Tensor scatter(const OpCall& op, Change change, const Selection& selection, Value values,
               const Dims& strides) {
  Tensor x = op.tensor(0);
  if (change == Change::Assign && op.conventions().masks_bad_indices)
    fail(ErrorKind::Unsupported, "kernels for a GPU assign only to slices");
  if (is_in_place(op) && !is_nested(x.layout()))
    fail(ErrorKind::Unsupported, "writes to elements that may share memory");
  const DType dtype = change == Change::Add ? total_dtype(x.dtype()) : x.dtype();
  const int64_t touched = element_count(selection.sizes);
  // Widening a tensor to add to it sweeps all of it.
  if (is_in_place(op) && dtype != x.dtype() && Storage::dwarfs(x.count(), touched))
    op.decline(fmt::format("adds to a small part of a large {} tensor", name_of(x.dtype())));

  const auto changed = [&](const Tensor& tensor, const Selection& part) {
    return change == Change::Add ? part.add_to(tensor.value(dtype), cast(values, dtype))
                                 : part.assign_to(tensor.value(), cast(values, dtype));
  };
  // Changes to the whole storage follow one another in place, whichever views they come through.
  const Layout& whole = x.storage().whole();
  if (is_in_place(op) && dtype == x.dtype() && touched > 0 && x.count() > 0 &&
      x.layout() != whole && !whole.sizes.empty()) {
    const Layout inner = at_least_vector(x).layout();
    const Layout joined =
        Storage::is_worth_unravelling(x.count(), touched) ? joined_for(whole, inner) : whole;
    if (const auto map = view_within(joined, inner)) {
      Selection part = selection.through(*map, joined.sizes);
      if (joined != whole) part.where = unravel(joined, part.where, whole);
      op.write(x.view(whole), changed(x.view(whole), part));
      return x;
    }
  }
  const Value contents = reshape(changed(at_least_vector(x), selection), x.sizes());
  return finish(op, touched == 0 ? depending_on(contents, {values}) : contents, strides);
}

/// The source may be a number.
Tensor scatter_along(const OpCall& op, Change change) {
  const Tensor x = op.tensor(0);
  const size_t dim = wrap_dim(op.integer(1), x.rank());
  const Tensor index = at_least_vector(op.tensor(2));
  const Dims strides = contiguous_strides(x.sizes());
  require_no_overlap(op, index);
  if (!op.is_tensor(3)) {
    if (index.count() == 0) return finish(op, x.value(), strides);
    return scatter(op, change, select_along(op, at_least_vector(x), dim, index),
                   op.parameter(3, x.dtype()), strides);
  }
  const Tensor source = source_for(op, index);
  if (index.count() == 0) return finish(op, depending_on(x.value(), {source.value()}), strides);

  const Selection selection = select_along(op, at_least_vector(x), dim, index);
  return scatter(op, change, selection, change == Change::Add ? source.operand() : source.value(),
                 strides);
}

Tensor index_add(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const size_t dim = wrap_dim(op.integer(1), x.rank());
  const Value alpha = cast(op.parameter(4, x.dtype()), compute_dtype(x.dtype()));
  // Eager hands these cases to scatter_add, and so raises its kind of error.
  const bool as_runtime = x.rank() > 1 && (dim == 0 || dim + 1 == x.rank()) &&
                          op.tensor(2).dtype() == DType::I64 && op.is_always(4, 1);
  const Selection selection =
      select_for_source(op, as_runtime ? ErrorKind::Runtime : ErrorKind::Index);
  return scatter(op, Change::Add, selection, op.tensor(3).operand() * alpha,
                 contiguous_strides(x.sizes()));
}

Tensor index_copy(const OpCall& op) {
  const Tensor x = op.tensor(0);
  if (op.tensor(2).dtype() != DType::I64)
    reject("the index must be i64, but is {}", to_string(op.tensor(2)));
  if (op.tensor(3).rank() != x.rank() && (x.rank() == 0 || op.tensor(3).rank() == 0))
    fail(ErrorKind::Unsupported, "copies between a vector and a tensor with no dimensions");
  const Selection selection = select_for_source(op, ErrorKind::Index);
  return scatter(op, Change::Assign, selection, op.tensor(3).value(),
                 contiguous_strides(x.sizes()));
}

/// For a new tensor it counts how often each slice is named, so that the rest fuses.
Tensor index_fill(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const size_t dim = wrap_dim(op.integer(1), x.rank());
  const Tensor index = at_least_vector(op.tensor(2));
  if (index.dtype() != DType::I64)
    fail(ErrorKind::Index, "the index must be i64, but is {}", to_string(index));
  if (index.rank() != 1) reject("the index is {}, not a vector", to_string(index));
  const Tensor line = without_dims(at_least_vector(x), ~dim_set(dim));
  if (x.count() == 0) fail(ErrorKind::Unsupported, "has nothing to index");
  if (op.is_tensor(3)) {
    const Tensor value = op.tensor(3);
    if (value.rank() != 0) reject("the value must have no dimensions, but is {}", to_string(value));
    if (value.dtype() != x.dtype()) fail(ErrorKind::Unsupported, "mixes dtypes");
  }
  const Value fill = op.is_tensor(3) ? op.tensor(3).value() : op.parameter(3, x.dtype());
  require_no_overlap(op, index);
  // A slice that is named twice must pass its gradient to the value only once.
  if (is_in_place(op) && !(op.is_tensor(3) && op.graph().keeps_markers())) {
    std::vector<std::optional<Tensor>> indices(dim);
    indices.emplace_back(index);
    return scatter(op, Change::Assign, select_indexed(op, at_least_vector(x), indices), fill, {});
  }
  const Value none = op.graph().constant(Scalar(0).to(DType::I64), line.sizes());
  const Value counts = select_indexed(op, line, {index}).add_to(none, none.constant_like(1));
  Dims sizes(x.rank(), 1);
  if (x.rank() > 0) sizes[dim] = line.count();
  return finish(op, select(reshape(counts, sizes) > 0, fill, x.value()), copy_strides(x.layout()));
}

/// x[mask] = value, with the same value for each slice: the one such op that needs no scatter.
Value put_where(const OpCall& op, Tensor mask, const Tensor& value) {
  const Tensor x = op.tensor(0);
  if (std::ranges::mismatch(mask.sizes(), x.sizes()).in1 != mask.sizes().end()) {
    fail(ErrorKind::Index, "the mask {} does not match {}", to_string(mask), to_string(x));
  }
  Dims slice{1};
  slice.insert(slice.end(), x.sizes().begin() + mask.rank(), x.sizes().end());
  if (value.rank() > 0 && (mask.rank() == 0 || broadcast_sizes(slice, value.sizes()) != slice))
    fail(ErrorKind::Unsupported, "the number of values that it needs depends on a mask");
  while (mask.rank() < x.rank()) mask = unsqueeze(mask, mask.rank());
  if (is_in_place(op)) {
    require_no_partial_overlap(x, mask);
    if (value.rank() > 0) require_no_overlap(op, value);
    if (value.rank() > 0 && x.count() > kMostInSlowerKernel)
      op.decline("PyTorch writes only the slices that the mask selects");
    if (op.flag(3)) require_no_partial_overlap(x, value);
  }
  return op.flag(3) ? select(mask.value(), x.operand() + value.operand(), x.operand())
                    : select(mask.value(), value.value(), x.value());
}

Tensor index_put(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const auto indices = op.optional_tensors(1);
  const Tensor values = op.tensor(2);
  const Dims strides = copy_strides(x.layout());
  const bool by_mask = indices.size() == 1 && indices[0] && indices[0]->dtype() == DType::Bool;
  if (by_mask && values.dtype() == x.dtype())
    return finish(op, put_where(op, *indices[0], values), strides);
  require_same_dtype(x, values);
  require_no_overlap(op, values);
  for (const std::optional<Tensor>& index : indices) {
    if (index) require_no_overlap(op, *index);
  }
  const Selection selection = select_indexed(op, x, indices);
  if (broadcast_sizes(selection.sizes, values.sizes()) != selection.sizes) {
    reject("the values {} do not broadcast to the {} that are indexed", to_string(values),
           to_string(selection.sizes));
  }
  return op.flag(3) ? scatter(op, Change::Add, selection, values.operand(), strides)
                    : scatter(op, Change::Assign, selection, values.value(), strides);
}

/// (self, mask, indices, values). It adds only where the mask holds.
Tensor add_under_mask(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const Tensor values = op.tensor(3);
  require_same_dtype(x, values);
  const Selection selection = select_under_mask(op);
  if (broadcast_sizes(selection.sizes, values.sizes()) != selection.sizes)
    reject("the values {} do not suit the indices", to_string(values));
  return scatter(op, Change::Add, selection, select(op.tensor(1).value(), values.operand(), 0),
                 copy_strides(x.layout()));
}

/// (self, index, source, accumulate). The indices count the elements of `self` in row-major order.
Tensor put(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const Tensor index = op.tensor(1);
  const Tensor source = op.tensor(2);
  const Dims strides = copy_strides(x.layout());
  if (index.dtype() != DType::I64) reject("the index must be i64, but is {}", to_string(index));
  require_same_dtype(x, source);
  if (index.count() != source.count())
    fail(ErrorKind::Index, "{} does not index all of {}", to_string(index), to_string(source));
  require_no_overlap(op, index);
  require_no_overlap(op, source);
  if (index.count() == 0) return finish(op, depending_on(x.value(), {source.value()}), strides);
  if (is_in_place(op) && Storage::dwarfs(x.count(), index.count()))
    op.decline("changes a small part of a large tensor");
  if (!op.flag(3)) op.require_cpu();

  const Selection selection =
      select_indexed(op, reshaped(x, {x.count()}), {reshaped(index, {index.count()})});
  const DType dtype = op.flag(3) ? total_dtype(x.dtype()) : x.dtype();
  const Value base = reshape(x.value(dtype), {x.count()});
  const Value values = reshape(source.value(dtype), selection.sizes);
  const Value flat =
      op.flag(3) ? selection.add_to(base, values) : selection.assign_to(base, values);
  return finish(op, reshape(flat, x.sizes()), strides);
}

/// (self, indices, output_size, ...). Each index is a flat position in its own channel.
Tensor max_unpool(const OpCall& op, size_t rank) {
  const Tensor x = op.tensor(0);
  const Tensor index = op.tensor(1);
  const Dims extent = op.integers(2);
  require_dtype(x.dtype(), Takes::Floats);
  if (index.dtype() != DType::I64 || index.sizes() != x.sizes())
    reject("{} needs i64 indices of its own sizes, but got {}", to_string(x), to_string(index));
  if ((x.rank() != rank + 1 && x.rank() != rank + 2) || extent.size() != rank)
    reject("cannot spread {} over {} in {} dimensions", to_string(x), to_string(extent), rank);
  const auto is_triple = [&](size_t i) { return op.integers(i).size() == 3; };
  if (rank == 3 && (!is_triple(3) || !is_triple(4) || std::ranges::min(op.integers(3)) <= 0))
    reject("needs three positive strides, and three paddings");
  if (x.count() == 0 || std::ranges::min(extent) <= 0)
    fail(ErrorKind::Unsupported, "the input or the result is empty");
  op.require_cpu();
  const MemoryFormat format = rank == 2 ? suggested_format(x.layout()) : MemoryFormat::Contiguous;
  if (format != MemoryFormat::Contiguous && x.count() > kMostInSlowerKernel)
    op.decline("PyTorch is faster on channels-last images");

  Dims sizes(x.sizes().begin(), x.sizes().end() - rank);
  const int64_t channels = element_count(sizes);
  sizes.insert(sizes.end(), extent.begin(), extent.end());
  const Value zeros =
      op.graph().constant(Scalar(0).to(x.dtype()), {channels, element_count(extent)});
  const Selection selection = select_along(op, op.result(zeros, x.dtype()), 1,
                                           reshaped(index, {channels, x.count() / channels}));
  const Value spread = selection.assign_to(zeros, reshape(x.value(), selection.sizes));
  return op.result(reshape(spread, sizes), x.dtype(), format_strides(sizes, format));
}

/// The n-th element that the mask selects takes the source's n-th.
Tensor masked_scatter(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const Tensor mask = op.tensor(1);
  const Tensor source = op.tensor(2);
  require_same_dtype(x, source);
  if (mask.dtype() != DType::Bool) reject("the mask must be bool, but is {}", to_string(mask));
  const Dims sizes = broadcast_sizes(x.sizes(), mask.sizes());
  if (is_in_place(op) && sizes != x.sizes())
    reject("the mask {} does not broadcast to {}", to_string(mask), to_string(x));
  if (element_count(sizes) == 0 || source.count() == 0)
    fail(ErrorKind::Unsupported, "has nothing to select");
  if (is_in_place(op) && (&source.storage() == &x.storage() || &mask.storage() == &x.storage()))
    fail(ErrorKind::Unsupported, "an input may overlap the tensor written to");

  // A mask usually picks whole rows, such as tokens, and then only those need counting.
  Layout rows = expanded(mask.layout(), sizes);
  int64_t width = 1;
  for (size_t d = sizes.size(); d-- > 0 && (rows.strides[d] == 0 || sizes[d] == 1);)
    width *= std::exchange(rows.sizes[d], 1);
  const int64_t count = element_count(rows.sizes);
  constexpr int64_t kMostCounted = 4096;
  constexpr int64_t kLeastWidth = 16;
  if (count > kMostCounted && width < kLeastWidth)
    fail(ErrorKind::Unsupported, "kernels count at most {} elements of a mask", kMostCounted);

  const Value chosen = reshape(mask.view(rows).value(), {count, 1});
  const Value totals = running_totals(cast(chosen, DType::I64), 0) * width;
  const Value needed = slice(totals, 0, count - 1, 1);
  op.check(needed, needed <= source.count(), ErrorKind::Runtime, "the mask selects ",
           fmt::format(" elements, but the source is {}", to_string(source)));
  const Value where = totals - width + positions(op.graph(), {count, width}, 1);
  const Value taken = gather(reshape(source.value(), {source.count()}), {where});
  return finish(op, select(reshape(chosen, rows.sizes), reshape(taken, sizes), x.value()),
                contiguous_strides(sizes));
}

}  // namespace

void add_scatters(Table& table) {
  const auto add = [&](Table::Names names, const Decomposition& decompose) {
    table.add(names, decompose);
    for (const std::string_view name : names) table.add_mutating({in_place_name(name)}, decompose);
  };
  add({"scatter_add"}, [](const OpCall& op) { return scatter_along(op, Change::Add); });
  add({"scatter.src", "scatter.value"},
      [](const OpCall& op) { return scatter_along(op, Change::Assign); });
  add({"index_add"}, index_add);
  add({"index_copy"}, index_copy);
  add({"index_fill.int_Scalar", "index_fill.int_Tensor"}, index_fill);
  add({"index_put"}, index_put);
  add({"masked_scatter"}, masked_scatter);
  add({"put"}, put);
  table.add({"_unsafe_masked_index_put_accumulate"}, add_under_mask);
  table.add({"max_unpool2d"}, [](const OpCall& op) { return max_unpool(op, 2); });
  table.add({"max_unpool3d"}, [](const OpCall& op) { return max_unpool(op, 3); });
}

}  // namespace spotweld::ops
