// Ops that copy elements to new positions that are known in advance.
#include <algorithm>
#include <numeric>

#include "spotweld/ops/dependence.h"
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

Value reversed(Value x, size_t dim, int64_t start, int64_t count) {
  return count == 0 ? slice(x, dim, 0, 0) : slice(x, dim, start + count - 1, count, -1);
}

/// Leaves out empty pieces, unless all are.
Value join(std::vector<Value> pieces, size_t dim) {
  const Value first = pieces.front();
  std::erase_if(pieces, [dim](Value piece) { return piece.size(dim) == 0; });
  return pieces.empty() ? first : concat(pieces, dim);
}

/// Channels-last only if every piece is.
MemoryFormat shared_format(const std::vector<Tensor>& pieces) {
  const MemoryFormat format = suggested_format(pieces.front().layout());
  const auto agrees = [&](const Tensor& x) { return suggested_format(x.layout()) == format; };
  return std::ranges::all_of(pieces, agrees) ? format : MemoryFormat::Contiguous;
}

Tensor cat(const OpCall& op, const std::vector<Tensor>& pieces, int64_t given_dim) {
  if (pieces.empty()) fail(ErrorKind::Value, "needs at least one tensor");
  const DType dtype = common_dtype(pieces, op.default_dtype());
  std::vector<Value> values;
  std::vector<Value> empty;
  for (const Tensor& piece : pieces) {
    if (piece.rank() == 0) reject("cannot join {}, which has no dimensions", to_string(piece));
    // An empty vector joins tensors of any rank.
    if (piece.sizes() != Dims{0}) values.push_back(piece.value(dtype));
    if (piece.count() == 0) empty.push_back(piece.value());
  }
  if (values.empty()) return op.result(depending_on(pieces.front().value(dtype), empty), dtype);

  const Dims first = values.front().sizes();
  const size_t dim = wrap_dim(given_dim, first.size());
  for (const Value value : values) {
    Dims sizes = value.sizes();
    if (sizes.size() == first.size()) sizes[dim] = first[dim];
    if (sizes != first) {
      reject("cannot join {} and {} along dimension {}: the other sizes must be equal",
             to_string(first), to_string(value.sizes()), dim);
    }
  }
  const Value joined = depending_on(join(values, dim), empty);
  return op.result(joined, dtype, format_strides(joined.sizes(), shared_format(pieces)));
}

Tensor stack(const OpCall& op) {
  const std::vector<Tensor> pieces = op.tensors(0);
  if (pieces.empty()) reject("needs at least one tensor");
  const Tensor& first = pieces.front();
  const size_t dim = wrap_dim(op.integer(1), first.rank() + 1);
  std::vector<Tensor> slabs;
  for (const Tensor& piece : pieces) {
    if (piece.sizes() != first.sizes()) {
      reject("needs equal sizes, but got {} and {}", to_string(first), to_string(piece));
    }
    slabs.push_back(unsqueeze(piece, dim));
  }
  Tensor stacked = cat(op, slabs, static_cast<int64_t>(dim));
  if (dim == first.rank()) return stacked;
  // Eager joins along the old dimension and then splits it, which decides the strides.
  Layout joined{first.sizes(), {}};
  joined.sizes[dim] *= std::ssize(pieces);
  joined.strides = format_strides(joined.sizes, shared_format(pieces));
  return stacked.copy(stacked.sizes(), reshaped_strides(joined, stacked.sizes()).value());
}

struct Margin {
  size_t dim;
  int64_t before;
  int64_t after;
};

/// The amounts come in pairs, from the last dimension backwards.
std::vector<Margin> margins_of(const Tensor& x, const Dims& amounts) {
  if (amounts.size() % 2 != 0 || amounts.size() > 2 * x.rank()) {
    reject("{} is not a pair of amounts for each of some dimensions of {}", to_string(amounts),
           to_string(x));
  }
  std::vector<Margin> margins;
  for (size_t i = 0; i < amounts.size(); i += 2) {
    margins.push_back({x.rank() - 1 - i / 2, amounts[i], amounts[i + 1]});
  }
  return margins;
}

Tensor pad_constant(const OpCall& op, Scalar fill) {
  const Tensor x = op.tensor(0);
  const std::vector<Margin> margins = margins_of(x, op.integers(1));
  Tensor cropped = x;
  bool grows = false;
  for (const auto [dim, before, after] : margins) {
    const int64_t start = std::max<int64_t>(-before, 0);
    const int64_t kept = x.size(dim) - start + std::min<int64_t>(after, 0);
    if (kept < 0) reject("cannot crop {} by {}", to_string(x), to_string(op.integers(1)));
    cropped = narrow(cropped, dim, start, kept);
    grows = grows || before > 0 || after > 0;
  }
  if (!grows) return cropped.copy(cropped.sizes(), copy_strides(cropped.layout()));
  Value value = x.value();
  for (const auto [dim, before, after] : margins) {
    value = pad(value, dim, before, after, checked_cast(fill, x.dtype()));
  }
  if (cropped.count() == 0) value = depending_on(value, {x.value()});
  return op.result(value, x.dtype(), format_strides(value.sizes(), suggested_format(x.layout())));
}

enum class Border : uint8_t { Reflect, Replicate };

Tensor pad_from_edges(const OpCall& op, Border border) {
  const Tensor x = op.tensor(0);
  const std::vector<Margin> margins = margins_of(x, op.integers(1));
  const size_t leading = x.rank() - margins.size();
  if (margins.empty() || margins.size() > 3 || leading < 1 || leading > 2) {
    fail(ErrorKind::NotImplemented, "cannot pad {} dimensions of {} in this mode", margins.size(),
         to_string(x));
  }
  require_dtype(x.dtype(), Takes::Numbers);
  const bool is_hollow = x.size(leading - 1) == 0;  // A batch may be empty, but not its channels.
  Value value = x.value();
  for (const auto [dim, before, after] : margins) {
    const int64_t size = x.size(dim);
    const int64_t total = size + before + after;
    const int64_t left = size + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
    if (size == 0 || total <= 0 || is_hollow || (left <= 0 && border == Border::Reflect)) {
      fail(ErrorKind::Unsupported, "crops a whole dimension, or pads an empty one");
    }
    if (border == Border::Reflect && std::max(before, after) >= size) {
      reject("cannot reflect {} elements of dimension {} of {}", std::max(before, after), dim,
             to_string(x));
    }
    const int64_t head = std::clamp<int64_t>(before, 0, total);
    const int64_t tail = std::clamp<int64_t>(after, 0, total);
    const Value kept =
        slice(value, dim, std::clamp<int64_t>(-before, 0, size - 1), total - head - tail);
    value = border == Border::Reflect
                ? join({reversed(value, dim, 1, head), kept,
                        reversed(value, dim, size - 1 - tail, tail)},
                       dim)
                : join({slice(value, dim, 0, head, 0), kept, slice(value, dim, size - 1, tail, 0)},
                       dim);
  }
  if (op.conventions().contiguous_rearrangements) return op.result(value, x.dtype());
  return op.result(value, x.dtype(), format_strides(value.sizes(), suggested_format(x.layout())));
}

Tensor pad_circular(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const std::vector<Margin> margins = margins_of(x, op.integers(1));
  const size_t leading = x.rank() - margins.size();
  Value value = x.value();
  for (const auto [dim, before, after] : margins) {
    const int64_t size = x.size(dim);
    if (leading < 1 || leading > 2 || margins.size() > 3 || std::min(before, after) < 0) {
      fail(ErrorKind::Unsupported, "wraps only the last 1 to 3 dimensions, and does not crop");
    }
    if (std::max(before, after) > size) {
      reject("cannot wrap {} elements of dimension {} of {}", std::max(before, after), dim,
             to_string(x));
    }
    value =
        join({slice(value, dim, size - before, before), value, slice(value, dim, 0, after)}, dim);
  }
  return op.result(value, x.dtype());
}

Tensor pad_by_mode(const OpCall& op) {
  const std::string& mode = op.text(2);
  const double fill = op.has(3) ? op.real(3) : 0;
  if (mode == "constant") return pad_constant(op, fill);
  if (fill != 0) reject("the mode '{}' takes no value, but got {}", mode, fill);
  if (mode == "reflect") return pad_from_edges(op, Border::Reflect);
  if (mode == "replicate") return pad_from_edges(op, Border::Replicate);
  if (mode == "circular") return pad_circular(op);
  fail(ErrorKind::NotImplemented, "there is no mode '{}'", mode);
}

Tensor flipped(const OpCall& op, DimSet dims) {
  const Tensor x = op.tensor(0);
  Value value = x.value();
  for (size_t d = 0; d < x.rank(); ++d) {
    if (contains(dims, d)) value = reversed(value, d, 0, x.size(d));
  }
  return op.result(value, x.dtype(), copy_strides(x.layout()));
}

Tensor rotate(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const Dims plane = op.integers(2);
  const auto rank = static_cast<int64_t>(x.rank());
  const auto is_outside = [&](int64_t dim) { return dim < -rank || dim >= rank; };
  if (plane.size() != 2 || std::ranges::any_of(plane, is_outside)) {
    reject("{} is not a plane of {}", to_string(plane), to_string(x));
  }
  const DimSet both = wrap_dims(plane, x.rank());
  const int64_t turns = op.integer(1) & 3;
  if (turns == 0) return x.copy(x.sizes(), contiguous_strides(x.sizes()));
  if (turns == 2) return flipped(op, both);
  const Tensor turned =
      transposed(flipped(op, dim_set(wrap_dim(plane[turns == 1], x.rank()))), plane[0], plane[1]);
  return turned.copy(turned.sizes(), turned.layout().strides);
}

/// Splits the last dimensions of `x` into `parts`, reorders those, and joins them into `joined`.
Tensor shuffled(const OpCall& op, size_t kept, const Dims& parts, const Dims& order,
                const Dims& joined) {
  const Tensor x = op.tensor(0);
  // For an empty input, eager's other shuffles give it back with its sizes unchanged.
  if (x.count() == 0 && op.name() != "pixel_shuffle" &&
      (op.name() != "pixel_unshuffle" || op.integer(1) != 1))
    fail(ErrorKind::Unsupported, "the input is empty");
  Dims split(x.sizes().begin(), x.sizes().begin() + static_cast<ptrdiff_t>(kept));
  Dims sizes = split;
  Dims moves(kept);
  std::iota(moves.begin(), moves.end(), 0);
  split.insert(split.end(), parts.begin(), parts.end());
  sizes.insert(sizes.end(), joined.begin(), joined.end());
  for (const int64_t part : order) moves.push_back(static_cast<int64_t>(kept) + part);
  const MemoryFormat format = op.conventions().contiguous_rearrangements
                                  ? MemoryFormat::Contiguous
                                  : suggested_format(x.layout());
  return permuted(reshaped(x, split), moves).copy(sizes, format_strides(sizes, format));
}

/// Moves factors of the channels into the height and width, or back.
Tensor shuffle_pixels(const OpCall& op, bool to_space) {
  const Tensor x = op.tensor(0);
  const int64_t r = op.integer(1);
  if (x.rank() < 3 || r <= 0) reject("cannot shuffle {} by a factor of {}", to_string(x), r);
  if (x.rank() > 4 && suggested_format(x.layout()) != MemoryFormat::Contiguous)
    fail(ErrorKind::Unsupported, "the input is a channels-last volume");
  const size_t kept = x.rank() - 3;
  const int64_t c = x.size(kept);
  const int64_t h = x.size(kept + 1);
  const int64_t w = x.size(kept + 2);
  if (to_space ? c % r != 0 || c / r % r != 0 : h % r != 0 || w % r != 0) {
    reject("a factor of {} does not divide {}", r, to_string(x));
  }
  if (to_space)
    return shuffled(op, kept, {c / r / r, r, r, h, w}, {0, 3, 1, 4, 2}, {c / r / r, h * r, w * r});
  return shuffled(op, kept, {c, h / r, r, w / r, r}, {0, 2, 4, 1, 3}, {c * r * r, h / r, w / r});
}

Tensor shuffle_channels(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const int64_t groups = op.integer(1);
  if (x.rank() < 3 || groups <= 0 || x.size(1) % groups != 0) {
    reject("cannot split the channels of {} into {} groups", to_string(x), groups);
  }
  if (op.conventions().contiguous_rearrangements && (groups == 1 || groups == x.size(1)))
    fail(ErrorKind::Unsupported, "nothing moves, and eager may return a view");
  const Dims sizes(x.sizes().begin() + 1, x.sizes().end());
  Dims parts = sizes;
  parts[0] /= groups;
  parts.insert(parts.begin(), groups);
  Dims order(parts.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[0], order[1]);
  return shuffled(op, 1, parts, order, sizes);
}

Tensor rolled(const OpCall& op, const Tensor& x, int64_t shift, int64_t given_dim) {
  if (x.count() == 0) return x.copy(x.sizes(), copy_strides(x.layout()));
  if (x.rank() == 0) fail(ErrorKind::Index, "{} has no dimension {}", to_string(x), given_dim);
  const size_t dim = wrap_dim(given_dim, x.rank());
  const int64_t size = x.size(dim);
  const int64_t start = (size - shift % size) % size;
  return cat(op, {narrow(x, dim, start, size - start), narrow(x, dim, 0, start)}, given_dim);
}

Tensor roll(const OpCall& op) {
  Tensor x = op.tensor(0);
  const Dims shifts = op.integers(1);
  const Dims dims = op.integers(2);
  if (shifts.size() != std::max<size_t>(dims.size(), 1)) {
    reject("the shifts {} do not match the dimensions {}", to_string(shifts), to_string(dims));
  }
  if (dims.empty()) return reshaped(rolled(op, reshaped(x, {x.count()}), shifts[0], 0), x.sizes());
  for (size_t i = 0; i < dims.size(); ++i) x = rolled(op, x, shifts[i], dims[i]);
  return x;
}

Tensor repeat(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const Dims repeats = op.integers(1);
  if (repeats.size() < x.rank() || std::ranges::any_of(repeats, [](int64_t n) { return n < 0; })) {
    reject("cannot repeat {} by {}", to_string(x), to_string(repeats));
  }
  const size_t added = repeats.size() - x.rank();
  Layout tiled{{}, {}, x.layout().offset};
  Dims sizes = repeats;
  for (size_t d = 0; d < repeats.size(); ++d) {
    if (d < added || repeats[d] != 1) {
      tiled.sizes.push_back(repeats[d]);
      tiled.strides.push_back(0);
    }
    if (d < added) continue;
    tiled.sizes.push_back(x.size(d - added));
    tiled.strides.push_back(x.layout().strides[d - added]);
    sizes[d] *= x.size(d - added);
  }
  return x.view(std::move(tiled)).copy(sizes, contiguous_strides(sizes));
}

Tensor triangle(const OpCall& op, bool lower) {
  const Tensor x = op.tensor(0);
  if (x.rank() < 2) reject("needs at least 2 dimensions, but got {}", to_string(x));
  const Dims matrix(x.sizes().end() - 2, x.sizes().end());
  const Value diagonal = positions(op.graph(), matrix, 1) - positions(op.graph(), matrix, 0);
  const Value kept = lower ? diagonal <= op.integer(1) : diagonal >= op.integer(1);
  return op.result(select(kept, x.value(), 0), x.dtype());
}

}  // namespace

void add_rearrangements(Table& table) {
  table.add({"cat", "concat", "concatenate"},
            [](const OpCall& op) { return cat(op, op.tensors(0), op.integer(1)); });
  table.add({"stack"}, stack);
  table.add({"pad"}, pad_by_mode);
  table.add({"constant_pad_nd"}, [](const OpCall& op) { return pad_constant(op, op.scalar(2)); });
  table.add({"reflection_pad1d", "reflection_pad2d", "reflection_pad3d"},
            [](const OpCall& op) { return pad_from_edges(op, Border::Reflect); });
  table.add({"replication_pad1d", "replication_pad2d", "replication_pad3d"},
            [](const OpCall& op) { return pad_from_edges(op, Border::Replicate); });
  table.add({"flip"}, [](const OpCall& op) {
    return flipped(op, wrap_dims(op.integers(1), op.tensor(0).rank()));
  });
  table.add({"rot90"}, rotate);
  table.add({"pixel_shuffle"}, [](const OpCall& op) { return shuffle_pixels(op, true); });
  table.add({"pixel_unshuffle"}, [](const OpCall& op) { return shuffle_pixels(op, false); });
  table.add({"channel_shuffle"}, shuffle_channels);
  table.add({"roll"}, roll);
  table.add({"repeat"}, repeat);
  table.add_with_in_place({"tril"}, [](const OpCall& op) { return triangle(op, true); });
  table.add_with_in_place({"triu"}, [](const OpCall& op) { return triangle(op, false); });
}

}  // namespace spotweld::ops
