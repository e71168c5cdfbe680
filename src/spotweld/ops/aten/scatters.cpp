// Ops that add, reduce or assign at positions held in other tensors, or under a mask.
#include <algorithm>

#include "spotweld/ops/dependence.h"
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/patch.h"
#include "spotweld/ops/selection.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/statistics.h"

namespace spotweld::ops {
namespace {

enum class Change : uint8_t { Add, Assign };

bool is_in_place(const OpCall& op) { return op.name().ends_with('_'); }

/// 16-bit floats are added up in float32, and bools in an integer that cannot wrap to zero.
DType total_dtype(DType dtype) { return dtype == DType::Bool ? DType::I64 : compute_dtype(dtype); }

void require_no_overlap(const OpCall& op, const Tensor& source) {
  const Tensor x = op.tensor(0);
  if (!is_in_place(op) || &x.storage() != &source.storage() ||
      are_disjoint(x.layout(), source.layout())) {
    return;
  }
  fail(is_dense(x.layout()) && is_dense(source.layout()) ? ErrorKind::Runtime
                                                         : ErrorKind::Unsupported,
       "the input {} overlaps the tensor written to, {}. Clone it first", to_string(source),
       to_string(x));
}

/// The op's result: its first operand with these contents, or else a new tensor.
Tensor finish(const OpCall& op, Value contents, const Dims& strides) {
  Tensor x = op.tensor(0);
  if (!is_in_place(op)) return op.result(contents, x.dtype(), strides);
  op.write(x, contents);
  return x;
}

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

/// The part of the source that has an index, or all of it if there is none.
Tensor source_for(const OpCall& op, const Tensor& index) {
  Tensor source = at_least_vector(op.tensor(3));
  require_same_dtype(op.tensor(0), source);
  require_no_overlap(op, source);
  if (index.count() == 0) return source;
  if (!std::ranges::equal(index.sizes(), source.sizes(), std::less_equal()))
    reject("the index {} does not fit within the source {}", to_string(index), to_string(source));
  for (size_t d = 0; d < source.rank(); ++d) source = narrow(source, d, 0, index.size(d));
  return source;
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

/// Equal extremes share their gradient. As in eager, an element of the base that equals the result
/// counts among them even if it is not included.
Value with_extreme_gradient(Value result, Value base, Value values, const Selection& selection,
                            size_t dim, bool includes_base) {
  const auto rule = [dim, includes_base](Value grad, Value y, std::span<const Value> inputs) {
    std::vector<Value> where(y.rank(), inputs[2]);
    for (size_t d = 0; d < y.rank(); ++d) {
      if (d != dim) where[d] = positions(y.graph(), inputs[2].sizes(), d);
    }
    const Value in_base = cast(eq(inputs[0], y), grad.dtype());
    const Value in_values = cast(eq(inputs[1], gather(y, where)), grad.dtype());
    const Value share = grad / (in_base + scatter_add(in_values, where, y.sizes()));
    const Value own = in_base * share;
    return std::vector{includes_base ? own : update(own, where, own.constant_like(0)),
                       in_values * gather(share, where), Value()};
  };
  return with_derivative(result, {base, values, selection.where[dim]}, rule);
}

/// (self, dim, index, src, reduce, include_self)
Tensor scatter_reduce(const OpCall& op) {
  static const std::map<std::string, Fn> combines{
      {"sum", Fn::Add}, {"mean", Fn::Add}, {"prod", Fn::Mul}, {"amax", Fn::Max},
      {"max", Fn::Max}, {"amin", Fn::Min}, {"min", Fn::Min}};
  const Tensor x = op.tensor(0);
  const Tensor index = op.tensor(2);
  const size_t dim = wrap_dim(op.integer(1), x.rank());
  if (!combines.contains(op.text(4))) reject("there is no reduction called {}", op.text(4));
  const Fn combine = combines.at(op.text(4));
  const bool is_mean = op.text(4) == "mean";
  const bool includes_base = op.flag(5);
  op.require_cpu();
  if (x.rank() == 0 || index.rank() == 0 || index.count() == 0 || x.dtype() == DType::Bool ||
      (is_mean && !is_float(x.dtype())) || (combine == Fn::Mul && op.graph().keeps_markers()))
    fail(ErrorKind::Unsupported, "kernels do not cover this case of {}", op.text(4));
  if (is_in_place(op) && Storage::dwarfs(x.count(), index.count()))
    op.decline("changes a small part of a large tensor");
  require_no_overlap(op, index);
  const Selection selection = select_along(op, x, dim, index);
  const Value values = source_for(op, index).operand();
  const auto total_of = [&](Value base, Value terms) {
    if (!includes_base)
      base = selection.assign_to(base, base.constant_like(identity_of(combine, base.dtype())));
    return combine == Fn::Add ? selection.add_to(base, terms)
                              : update(base, selection.where, terms, combine);
  };
  Value result = total_of(x.operand(), values);
  if (is_mean) {
    const Value one = values.constant_like(1);
    result = result / total_of(broadcast(one, x.sizes()), one);
  } else if (combine == Fn::Min || combine == Fn::Max) {
    result = with_extreme_gradient(result, x.operand(), values, selection, dim, includes_base);
  }
  return finish(op, result, contiguous_strides(x.sizes()));
}

/// The slices that index_add and index_copy change. A bad index raises `kind`.
Selection select_for_source(const OpCall& op, ErrorKind kind) {
  const Tensor x = op.tensor(0);
  const size_t dim = wrap_dim(op.integer(1), x.rank());
  const Tensor index = at_least_vector(op.tensor(2));
  const Tensor source = op.tensor(3);
  if (index.rank() != 1) fail(ErrorKind::Index, "the index is {}, not a vector", to_string(index));
  require_same_dtype(x, source);
  require_no_overlap(op, index);
  require_no_overlap(op, source);
  Selection selection = select_slices(op, at_least_vector(x), dim, index, kind);
  if (source.rank() != x.rank() || at_least_vector(source).sizes() != selection.sizes) {
    reject("{} indices along dimension {} of {} need a source of shape {}, but got {}",
           index.count(), dim, to_string(x), to_string(selection.sizes), to_string(source));
  }
  return selection;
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
  const Value fill = op.parameter(3, x.dtype());
  if (is_in_place(op)) {
    require_no_overlap(op, index);
    std::vector<std::optional<Tensor>> indices(dim);
    indices.emplace_back(index);
    return scatter(op, Change::Assign, select_indexed(op, at_least_vector(x), indices), fill, {});
  }
  const Value none = op.graph().constant(Scalar(0).to(DType::I64), line.sizes());
  const Value counts = select_indexed(op, line, {index}).add_to(none, none.constant_like(1));
  Dims sizes(x.rank(), 1);
  if (x.rank() > 0) sizes[dim] = line.count();
  return op.result(select(reshape(counts, sizes) > 0, fill, x.value()), x.dtype(),
                   copy_strides(x.layout()));
}

/// x[mask] = value, the one indexed assignment that needs no scatter.
Value put_where(const OpCall& op, Tensor mask, const Tensor& value) {
  const Tensor x = op.tensor(0);
  if (std::ranges::mismatch(mask.sizes(), x.sizes()).in1 != mask.sizes().end()) {
    fail(ErrorKind::Index, "the mask {} does not match {}", to_string(mask), to_string(x));
  }
  while (mask.rank() < x.rank()) mask = unsqueeze(mask, mask.rank());
  if (is_in_place(op)) {
    require_no_partial_overlap(x, mask);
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
  if (by_mask && values.rank() == 0 && values.dtype() == x.dtype())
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
  add({"scatter_reduce.two"}, scatter_reduce);
  add({"index_add"}, index_add);
  add({"index_copy"}, index_copy);
  add({"index_fill.int_Scalar"}, index_fill);
  add({"index_put"}, index_put);
  add({"masked_scatter"}, masked_scatter);
}

}  // namespace spotweld::ops
