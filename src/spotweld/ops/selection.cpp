#include "spotweld/ops/selection.h"

#include <algorithm>

#include "spotweld/ir/builder.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

/// Fails the call unless each index is from `lowest` up to the size of that dimension of `source`.
Value checked(const OpCall& op, const Tensor& index, int64_t lowest, const Tensor& source,
              size_t dim, ErrorKind kind) {
  const Value position = index.value(DType::I64);
  return op.check(position, (position >= lowest) & (position < source.size(dim)), kind, "index ",
                  fmt::format(" is out of range for dimension {} of {}", dim, to_string(source)));
}

void mask_unless_within(const OpCall& op, Value position, int64_t size, Selection& selection) {
  if (!op.conventions().masks_bad_indices) return;
  const Value is_within = (position >= 0) & (position < size);
  selection.is_valid = selection.is_valid ? *selection.is_valid & is_within : is_within;
}

Value masked(const Selection& selection, Value values) {
  return selection.is_valid ? select(*selection.is_valid, values, 0) : values;
}

/// Replaces the dimensions of `source` from `first` on by the broadcast shape of the `indices`,
/// one for each dimension replaced.
Selection replace_dims(const OpCall& op, const Tensor& source, size_t first,
                       const std::vector<Value>& indices) {
  const size_t last = first + indices.size();
  Dims shape;
  for (const Value index : indices) shape = broadcast_sizes(shape, index.sizes());
  Dims sizes(source.sizes().begin(), source.sizes().begin() + static_cast<ptrdiff_t>(first));
  sizes.insert(sizes.end(), shape.begin(), shape.end());
  sizes.insert(sizes.end(), source.sizes().begin() + static_cast<ptrdiff_t>(last),
               source.sizes().end());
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
  Selection selection{sizes, where};
  for (size_t d = first; d < last; ++d) mask_unless_within(op, where[d], source.size(d), selection);
  return selection;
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

}  // namespace

Value Selection::read(Value source) const {
  if (element_count(sizes) > 0) return masked(*this, gather(source, where));
  // Still made from the source, whose gradient is then zeros and not undefined.
  return reshape(slice(source, 0, 0, 0), sizes);
}

Value Selection::add_to(Value base, Value values) const {
  return base + scatter_add(masked(*this, broadcast(values, sizes)), where, base.sizes());
}

Value Selection::assign_to(Value base, Value values) const {
  return update(base, where, broadcast(values, sizes));
}

Selection Selection::through(const prim::View& map, const Dims& operand) const {
  Graph& graph = where.at(0).graph();
  // Positions that only count must stay views of an Iota, which is how kernels know them.
  prim::View counted{map.starts, std::vector(operand.size(), Dims(sizes.size()))};
  std::vector<std::optional<Value>> loaded(operand.size());
  for (size_t k = 0; k < where.size(); ++k) {
    const Node node = where[k].node();
    const auto* walk = node.as<prim::View>();
    const bool counts =
        walk != nullptr && graph[node.operands[0]].is<prim::Iota>() && node.sizes == sizes;
    for (size_t d = 0; d < operand.size(); ++d) {
      const int64_t step = map.steps[d][k];
      if (counts) {
        counted.starts[d] += step * walk->starts[0];
        for (size_t i = 0; i < sizes.size(); ++i) counted.steps[d][i] += step * walk->steps[0][i];
      } else if (step != 0) {
        loaded[d] = loaded[d] ? *loaded[d] + where[k] * step : where[k] * step;
      }
    }
  }
  Selection outer{sizes, positions_of(graph, counted, sizes, operand), is_valid};
  for (size_t d = 0; d < operand.size(); ++d) {
    if (!loaded[d]) continue;
    const bool is_still = std::ranges::all_of(counted.steps[d], std::logical_not());
    outer.where[d] = is_still ? *loaded[d] + counted.starts[d] : *loaded[d] + outer.where[d];
  }
  return outer;
}

std::vector<Value> positions_with(Value index, size_t dim) {
  std::vector<Value> where;
  where.reserve(index.rank());
  for (size_t d = 0; d < index.rank(); ++d)
    where.push_back(d == dim ? index : positions(index.graph(), Dims(index.sizes()), d));
  return where;
}

Tensor at_least_vector(const Tensor& x) { return x.rank() == 0 ? unsqueeze(x, 0) : x; }

void require_index_dtype(const Tensor& index, ErrorKind kind) {
  if (index.dtype() != DType::I64 && index.dtype() != DType::I32) {
    fail(kind, "indices must be i64 or i32, but got {}", to_string(index));
  }
}

Selection select_slices(const OpCall& op, const Tensor& source, size_t dim, const Tensor& index,
                        ErrorKind kind) {
  require_index_dtype(index);
  return replace_dims(op, source, dim, {checked(op, index, 0, source, dim, kind)});
}

Selection select_along(const OpCall& op, const Tensor& source, size_t dim, const Tensor& index) {
  require_index_dtype(index);
  const Dims sizes = at_least_vector(index).sizes();
  for (size_t d = 0; d < source.rank(); ++d) {
    if (sizes.size() != source.rank() || (d != dim && sizes[d] > source.size(d))) {
      reject("the index {} does not fit within {}, apart from dimension {}", to_string(index),
             to_string(source), dim);
    }
  }
  const Value position = checked(op, index, 0, source, dim, ErrorKind::Runtime);
  const auto where = index.rank() == 0 ? std::vector{position} : positions_with(position, dim);
  Selection selection{index.sizes(), where};
  mask_unless_within(op, where[dim], source.size(dim), selection);
  return selection;
}

IndexedSelection select_indexed(const OpCall& op, const Tensor& x,
                                const std::vector<std::optional<Tensor>>& given) {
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
  const Selection moved = replace_dims(op, source, first, where);
  IndexedSelection selection{moved, indexed_strides(moved.sizes, source, first, indices)};
  for (size_t d = 0; !adjacent && d < x.rank(); ++d)
    selection.where[static_cast<size_t>(order[d])] = moved.where[d];
  return selection;
}

Selection select_under_mask(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const Tensor mask = op.tensor(1);
  std::vector<std::optional<Tensor>> indices = op.optional_tensors(2);
  for (size_t d = 0; d < std::min(indices.size(), x.rank()); ++d) {
    std::optional<Tensor>& index = indices[d];
    if (!index) continue;
    require_index_dtype(*index);
    const Value within = minimum(maximum(index->value(DType::I64), -x.size(d)), x.size(d) - 1);
    index = op.result(within, DType::I64);
  }
  const IndexedSelection selection = select_indexed(op, x, indices);
  if (mask.dtype() != DType::Bool ||
      broadcast_sizes(selection.sizes, mask.sizes()) != selection.sizes)
    fail(ErrorKind::Unsupported, "the mask {} does not suit the indices", to_string(mask));
  return {selection.sizes, selection.where, selection.is_valid};
}

}  // namespace spotweld::ops
