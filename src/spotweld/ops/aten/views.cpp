// Ops that change only sizes, strides and the offset.
#include <algorithm>

#include "spotweld/ops/reinterpretation.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/table.h"

namespace spotweld::ops {
namespace {

/// A dimension to cut along: here a 0-d tensor has none.
size_t existing_dim(const Tensor& x, int64_t dim, ErrorKind kind = ErrorKind::Runtime) {
  if (x.rank() == 0) fail(kind, "needs a tensor with a dimension, but got {}", to_string(x));
  return wrap_dim(dim, x.rank());
}

Tensor view_as_sizes(const Tensor& x, const Dims& given) {
  const Dims sizes = resolve_sizes(x, given);
  if (!reshaped_strides(x.layout(), sizes)) {
    reject("{} with strides {} cannot be viewed as {}. Use reshape", to_string(x),
           to_string(x.layout().strides), to_string(sizes));
  }
  return reshaped(x, sizes);
}

/// `sizes` with the dimensions from `first` to `last` replaced.
Dims spliced(const Dims& sizes, size_t first, size_t last, const Dims& replacement) {
  Dims result(sizes.begin(), sizes.begin() + static_cast<ptrdiff_t>(first));
  result.insert(result.end(), replacement.begin(), replacement.end());
  result.insert(result.end(), sizes.begin() + static_cast<ptrdiff_t>(last + 1), sizes.end());
  return result;
}

Tensor flatten(const OpCall& op) {
  Tensor x = op.tensor(0);
  const size_t first = wrap_dim(op.integer(1), x.rank());
  const size_t last = wrap_dim(op.integer(2), x.rank());
  if (first > last) reject("start_dim {} comes after end_dim {}", first, last);
  if (x.rank() == 0) return reshaped(x, {1});
  if (first == last) return x;
  int64_t merged = 1;
  for (size_t d = first; d <= last; ++d) merged *= x.size(d);
  return reshaped(x, spliced(x.sizes(), first, last, {merged}));
}

Tensor unflatten(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const size_t dim = existing_dim(x, op.integer(1));
  if (op.integers(2).empty()) reject("the sizes cannot be empty");
  const Dims parts = resolve_sizes(without_dims(x, ~dim_set(dim)), op.integers(2));
  return reshaped(x, spliced(x.sizes(), dim, dim, parts));
}

Tensor squeeze(const OpCall& op) {
  const Tensor x = op.tensor(0);
  DimSet dims = op.has(1) ? wrap_dims(op.integers(1), x.rank()) : dims_below(x.rank());
  for (size_t d = 0; d < x.rank(); ++d) {
    if (x.size(d) != 1) dims &= ~dim_set(d);
  }
  return without_dims(x, dims);
}

Tensor permute(const OpCall& op) {
  const Tensor x = op.tensor(0);
  Dims order = op.integers(1);
  if (order.size() != x.rank() || wrap_dims(order, x.rank()) != dims_below(x.rank())) {
    reject("{} is not an order of the dimensions of {}", to_string(order), to_string(x));
  }
  for (int64_t& dim : order) dim = static_cast<int64_t>(wrap_dim(dim, x.rank()));
  return permuted(x, order);
}

Tensor slice(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const size_t dim = existing_dim(x, op.integer(1), ErrorKind::Index);
  const int64_t size = x.size(dim);
  const auto position = [&](size_t i, int64_t otherwise) {
    const int64_t given = op.has(i) ? op.integer(i) : otherwise;
    return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size);
  };
  const int64_t step = op.integer(4);
  if (step <= 0) reject("the step must be positive, but is {}", step);
  const int64_t start = position(2, 0);
  const int64_t length = position(3, size) - start;
  return narrow(x, dim, start, length > 0 ? 1 + (length - 1) / step : 0, step);
}

Tensor narrow_checked(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const size_t dim = existing_dim(x, op.integer(1));
  const int64_t size = x.size(dim);
  const int64_t start = op.integer(2) + (op.integer(2) < 0 ? size : 0);
  const int64_t length = op.integer(3);
  const bool bad_start = start < 0 || start > size;
  if (bad_start || length < 0 || length > size - start) {
    fail(bad_start && length >= 0 ? ErrorKind::Index : ErrorKind::Runtime,
         "{} elements from {} do not fit dimension {} of {}", length, op.integer(2), dim,
         to_string(x));
  }
  return narrow(x, dim, start, length);
}

Tensor element_at(const Tensor& x, size_t dim, int64_t index) {
  const int64_t size = x.size(dim);
  if (index < -size || index >= size) {
    fail(ErrorKind::Index, "index {} is out of range for dimension {} of {}", index, dim,
         to_string(x));
  }
  return without_dims(narrow(x, dim, index < 0 ? index + size : index, 1), dim_set(dim));
}

void require_few_pieces(int64_t count) {
  constexpr int64_t kMostPieces = 1 << 16;
  if (count > kMostPieces)
    fail(ErrorKind::Unsupported, "gives {} tensors; the limit is {}", count, kMostPieces);
}

Results unbind(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const size_t dim = existing_dim(x, op.integer(1), ErrorKind::Index);
  require_few_pieces(x.size(dim));
  std::vector<Tensor> pieces;
  for (int64_t i = 0; i < x.size(dim); ++i) pieces.push_back(element_at(x, dim, i));
  return pieces;
}

Results split_into(const Tensor& x, size_t dim, const Dims& lengths) {
  std::vector<Tensor> pieces;
  int64_t start = 0;
  for (const int64_t length : lengths) {
    pieces.push_back(narrow(x, dim, start, length));
    start += length;
  }
  if (start != x.size(dim) || std::ranges::any_of(lengths, [](int64_t n) { return n < 0; })) {
    reject("cannot split dimension {} of {} into {}", dim, to_string(x), to_string(lengths));
  }
  return pieces;
}

Results split_every(const Tensor& x, size_t dim, int64_t length) {
  const int64_t size = x.size(dim);
  if (length < 0 || (length == 0 && size > 0)) {
    reject("cannot split dimension {} of {} into pieces of {}", dim, to_string(x), length);
  }
  require_few_pieces(size == 0 ? 1 : (size - 1) / length + 1);
  Dims lengths(size == 0 ? 0 : static_cast<size_t>((size - 1) / length), length);
  lengths.push_back(size - std::ssize(lengths) * length);
  return split_into(x, dim, lengths);
}

Results chunk(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const size_t dim = existing_dim(x, op.integer(2));
  const int64_t chunks = op.integer(1);
  if (chunks <= 0) reject("the number of chunks must be positive, but is {}", chunks);
  if (x.size(dim) == 0) return split_into(x, dim, Dims(static_cast<size_t>(chunks), 0));
  return split_every(x, dim, ceil_div(x.size(dim), chunks));
}

Tensor unfold(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const size_t dim = wrap_dim(op.integer(1), x.rank());
  const int64_t window = op.integer(2);
  const int64_t step = op.integer(3);
  const int64_t size = x.rank() == 0 ? 1 : x.size(dim);
  if (window < 0 || window > size || step <= 0) {
    reject("cannot take windows of {}, {} apart, along dimension {} of {}", window, step, dim,
           to_string(x));
  }
  if (x.rank() == 0) return x.view({{window}, {1}, x.layout().offset});
  Layout layout = narrow(x, dim, 0, (size - window) / step + 1, step).layout();
  layout.sizes.push_back(window);
  layout.strides.push_back(x.layout().strides[dim]);
  return x.view(std::move(layout));
}

Tensor diagonal(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const size_t rows = wrap_dim(op.integer(2), x.rank());
  const size_t columns = wrap_dim(op.integer(3), x.rank());
  if (rows == columns) reject("needs two different dimensions, but got {} twice", rows);
  const int64_t row = std::max<int64_t>(-op.integer(1), 0);
  const int64_t column = std::max<int64_t>(op.integer(1), 0);
  const int64_t length = std::min(x.size(rows) - row, x.size(columns) - column);
  const Dims& strides = x.layout().strides;
  Layout layout = without_dims(x, dim_set(rows) | dim_set(columns)).layout();
  layout.sizes.push_back(std::max<int64_t>(length, 0));
  layout.strides.push_back(strides[rows] + strides[columns]);
  if (length > 0) layout.offset += row * strides[rows] + column * strides[columns];
  return x.view(std::move(layout));
}

Tensor as_strided(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const Layout layout{op.integers(1), op.integers(2),
                      op.has(3) ? op.integer(3) : x.layout().offset};
  const auto negative = [](int64_t n) { return n < 0; };
  if (layout.sizes.size() != layout.strides.size() || layout.offset < 0 ||
      std::ranges::any_of(layout.sizes, negative) ||
      std::ranges::any_of(layout.strides, negative)) {
    reject("sizes {}, strides {} and offset {} are not a layout", to_string(layout.sizes),
           to_string(layout.strides), layout.offset);
  }
  const Layout& whole = x.storage().whole();
  const bool inside = layout.span() == 0 || layout.offset + layout.span() <= whole.span();
  const bool is_borrowed = x.storage().is_argument() || x.storage().source() != nullptr;
  if (is_borrowed && (op.has(3) || !inside)) {
    fail(ErrorKind::Unsupported, "depends on the storage around an argument");
  }
  if (!inside) {
    reject("sizes {}, strides {} and offset {} reach outside a storage of {} elements",
           to_string(layout.sizes), to_string(layout.strides), layout.offset, whole.span());
  }
  return x.view(layout);
}

/// For the ops whose results share memory with their input without autograd's knowing it. A
/// region's views are all known to autograd, so in training the host runs these.
Decomposition hidden_from_autograd(Decomposition decompose) {
  return [decompose = std::move(decompose)](const OpCall& op) {
    if (op.graph().keeps_markers() && is_float(op.tensor(0).dtype()))
      op.decline("autograd must not know that its results are views");
    return decompose(op);
  };
}

Tensor view_op(const OpCall& op) { return view_as_sizes(op.tensor(0), op.integers(1)); }

Results split(const OpCall& op) {
  return split_every(op.tensor(0), existing_dim(op.tensor(0), op.integer(2)), op.integer(1));
}

void add_reshapes(Table& table) {
  table.add({"alias"}, [](const OpCall& op) { return op.tensor(0).view(op.tensor(0).layout()); });
  table.add({"lift_fresh"}, [](const OpCall& op) { return op.tensor(0); });
  table.add({"view"}, view_op);
  table.add({"view.dtype"}, [](const OpCall& op) {
    const Tensor x = op.tensor(0);
    const DType dtype = op.dtype_or(1, x.dtype());
    // A GPU's kernel holds a 16-bit float as a float32, and loses the bits of a NaN.
    if (is_half(x.dtype()) || is_half(dtype)) op.require_cpu();
    return reinterpreted(x, dtype);
  });
  table.add({"_unsafe_view"}, hidden_from_autograd(view_op));
  table.add({"view_as"},
            [](const OpCall& op) { return view_as_sizes(op.tensor(0), op.tensor(1).sizes()); });
  table.add({"reshape"}, [](const OpCall& op) {
    return reshaped(op.tensor(0), resolve_sizes(op.tensor(0), op.integers(1)));
  });
  table.add({"reshape_as"}, [](const OpCall& op) {
    return reshaped(op.tensor(0), resolve_sizes(op.tensor(0), op.tensor(1).sizes()));
  });
  table.add({"ravel"}, [](const OpCall& op) {
    return reshaped(contiguous(op.tensor(0)), {op.tensor(0).count()});
  });
  table.add({"flatten.using_ints"}, flatten);
  table.add({"unflatten.int"}, unflatten);
  table.add({"squeeze", "squeeze.dim", "squeeze.dims"},
            [](const OpCall& op) { return squeeze(op); });
  table.add({"unsqueeze"}, [](const OpCall& op) {
    return unsqueeze(op.tensor(0), wrap_dim(op.integer(1), op.tensor(0).rank() + 1));
  });
  table.add({"expand", "broadcast_to"}, [](const OpCall& op) {
    return op.tensor(0).view(expanded(op.tensor(0).layout(), op.integers(1)));
  });
  table.add({"expand_as"}, [](const OpCall& op) {
    return op.tensor(0).view(expanded(op.tensor(0).layout(), op.tensor(1).sizes()));
  });
  table.add({"as_strided"}, as_strided);
}

void add_cuts(Table& table) {
  table.add({"slice.Tensor"}, slice);
  table.add({"narrow"}, narrow_checked);
  table.add({"select.int"}, [](const OpCall& op) {
    const Tensor x = op.tensor(0);
    return element_at(x, existing_dim(x, op.integer(1), ErrorKind::Index), op.integer(2));
  });
  table.add({"unbind.int"}, unbind);
  table.add({"split.Tensor"}, split);
  table.add({"unsafe_split.Tensor"}, hidden_from_autograd(split));
  table.add({"split_with_sizes", "split.sizes"}, [](const OpCall& op) {
    return split_into(op.tensor(0), existing_dim(op.tensor(0), op.integer(2)), op.integers(1));
  });
  table.add({"chunk"}, chunk);
  table.add({"unsafe_chunk"}, hidden_from_autograd(chunk));
  table.add({"unfold"}, unfold);
  table.add({"diagonal"}, diagonal);
}

}  // namespace

void add_views(Table& table) {
  add_reshapes(table);
  add_cuts(table);
  table.add({"permute"}, permute);
  table.add({"transpose.int"}, [](const OpCall& op) {
    return transposed(op.tensor(0), op.integer(1), op.integer(2));
  });
  table.add({"t"}, [](const OpCall& op) {
    const Tensor x = op.tensor(0);
    if (x.rank() > 2) reject("needs at most 2 dimensions, but got {}", to_string(x));
    return transposed(x, 0, -1);
  });
}

}  // namespace spotweld::ops
