#include "spotweld/ops/patch.h"

#include <algorithm>
#include <functional>

#include "spotweld/ir/builder.h"

namespace spotweld::ops {
namespace {

/// One row for each of the `rank` operand dimensions, with no steps yet.
prim::View blank_map(size_t rank, size_t result_rank) {
  return {Dims(rank, 0), std::vector<Dims>(rank, Dims(result_rank, 0))};
}

/// One layout as an affine function of another's dimensions, after merging neighbours of those.
struct Embedding {
  std::vector<size_t> order;  ///< The outer layout's long dimensions, outermost first.
  Layout merged;              ///< Those dimensions, with some neighbours joined.
  prim::View map;             ///< Into `merged`.

  bool has_merged() const { return merged.sizes.size() < order.size(); }
};

/// Writes the offset and strides of `inner` as digits, with `outer`'s strides as the place values.
std::optional<prim::View> in_digits(const Layout& outer, const Layout& inner) {
  prim::View map = blank_map(outer.sizes.size(), inner.sizes.size());
  int64_t offset = inner.offset - outer.offset;
  Dims strides = inner.strides;
  for (size_t k = 0; k < strides.size(); ++k) strides[k] *= inner.sizes[k] > 1 ? 1 : 0;
  for (size_t d = 0; d < outer.sizes.size(); ++d) {
    map.starts[d] = offset / outer.strides[d];
    offset %= outer.strides[d];
    for (size_t k = 0; k < strides.size(); ++k) {
      map.steps[d][k] = strides[k] / outer.strides[d];
      strides[k] %= outer.strides[d];
    }
  }
  const bool exact = offset == 0 && std::ranges::all_of(strides, std::logical_not());
  return exact ? std::optional(map) : std::nullopt;
}

/// The innermost dimension that the map overruns.
std::optional<size_t> find_carry(const prim::View& map, const Dims& outer, const Dims& inner) {
  for (size_t d = outer.size(); d-- > 0;) {
    int64_t last = map.starts[d];
    for (size_t k = 0; k < inner.size(); ++k) last += map.steps[d][k] * (inner[k] - 1);
    if (last >= outer[d]) return d;
  }
  return std::nullopt;
}

std::optional<Embedding> place(const Layout& outer, const Layout& inner) {
  const bool in_range =
      inner.offset >= outer.offset && inner.offset + inner.span() <= outer.offset + outer.span();
  if (!in_range || !is_nested(outer)) return std::nullopt;

  const std::vector<size_t> order = outermost_first(outer);
  Layout merged{{}, {}, outer.offset};
  for (const size_t d : order) {
    merged.sizes.push_back(outer.sizes[d]);
    merged.strides.push_back(outer.strides[d]);
  }
  while (const auto map = in_digits(merged, inner)) {
    const auto carry = find_carry(*map, merged.sizes, inner.sizes);
    if (!carry) return Embedding{order, merged, *map};
    const size_t d = *carry;
    if (d == 0 || merged.strides[d - 1] != merged.sizes[d] * merged.strides[d]) break;
    merged.sizes[d] *= merged.sizes[d - 1];
    merged.sizes.erase(merged.sizes.begin() + static_cast<ptrdiff_t>(d - 1));
    merged.strides.erase(merged.strides.begin() + static_cast<ptrdiff_t>(d - 1));
  }
  return std::nullopt;
}

/// Whether the remainders of the two layouts' addresses lie in separate intervals.
bool differ_modulo(int64_t modulus, const Layout& a, const Layout& b) {
  const auto width = [modulus](const Layout& layout) {
    int64_t last = 0;
    for (size_t d = 0; d < layout.sizes.size(); ++d) {
      last += (layout.sizes[d] - 1) * (layout.strides[d] % modulus);
    }
    return last + 1;
  };
  const int64_t gap = ((b.offset - a.offset) % modulus + modulus) % modulus;
  return width(a) <= gap && gap + width(b) <= modulus;
}

/// A range along each dimension of some layout.
struct Box {
  Layout layout;
  Dims starts;
};

std::optional<Box> as_box(const Layout& outer, const Layout& inner) {
  const std::optional<prim::View> map = view_within(outer, inner);
  if (!map) return std::nullopt;
  Layout box{Dims(outer.sizes.size(), 1), outer.strides, inner.offset};
  for (size_t d = 0; d < box.sizes.size(); ++d) {
    for (size_t k = 0; k < inner.sizes.size(); ++k)
      box.sizes[d] += map->steps[d][k] * (inner.sizes[k] - 1);
  }
  return covers(inner, box) ? std::optional(Box{box, map->starts}) : std::nullopt;
}

/// Overlays a patch that is a box, with no division or gather.
std::optional<Value> overlay_box(Value under, const Layout& layout, const Patch& patch) {
  const std::optional<Box> found = as_box(layout, patch.layout);
  if (!found) return std::nullopt;
  const auto& [box, starts] = *found;
  Value over = extract(patch, box);
  Value inside = under.graph().constant(true, box.sizes);
  for (size_t d = 0; d < starts.size(); ++d) {
    if (box.sizes[d] == layout.sizes[d]) continue;
    const int64_t after = layout.sizes[d] - box.sizes[d] - starts[d];
    over = pad(over, d, starts[d], after, Scalar(0).to(over.dtype()));
    inside = pad(inside, d, starts[d], after, false);
  }
  return select(inside, over, under);
}

/// Computes each element's address, and looks that up in the patch.
Value overlay_by_address(Value under, const Layout& layout, const Patch& patch) {
  Graph& graph = under.graph();
  Value rest = graph.constant(layout.offset - patch.layout.offset, layout.sizes);
  for (const size_t d : outermost_first(layout)) {
    rest = rest + positions(graph, layout.sizes, d) * layout.strides[d];
  }
  Value inside = rest >= 0;
  std::vector<Value> where(patch.layout.sizes.size(), graph.constant(0));
  for (const size_t d : outermost_first(patch.layout)) {
    where[d] = rest / patch.layout.strides[d];
    rest = rest % patch.layout.strides[d];
    inside = inside & (where[d] < patch.layout.sizes[d]);
  }
  return select(inside & eq(rest, 0), where.empty() ? patch.value : gather(patch.value, where),
                under);
}

}  // namespace

bool are_disjoint(const Layout& a, const Layout& b) {
  if (a.span() == 0 || b.span() == 0) return true;
  if (a.offset + a.span() <= b.offset || b.offset + b.span() <= a.offset) return true;
  const auto separates = [&](int64_t stride) { return stride > 1 && differ_modulo(stride, a, b); };
  return std::ranges::any_of(a.strides, separates) || std::ranges::any_of(b.strides, separates);
}

bool covers(const Layout& outer, const Layout& inner) {
  return outer == inner || place(outer, inner).has_value();
}

std::optional<prim::View> view_within(const Layout& outer, const Layout& inner) {
  const auto embedding = place(outer, inner);
  if (!embedding || embedding->has_merged()) return std::nullopt;
  prim::View map = blank_map(outer.sizes.size(), inner.sizes.size());
  for (size_t i = 0; i < embedding->order.size(); ++i) {
    map.starts[embedding->order[i]] = embedding->map.starts[i];
    map.steps[embedding->order[i]] = embedding->map.steps[i];
  }
  return map;
}

std::vector<Value> unravel(const Layout& joined, const std::vector<Value>& where,
                           const Layout& outer) {
  const Value zero = where.at(0).constant_like(0);
  Value offset = zero;
  for (size_t d = 0; d < where.size(); ++d) offset = offset + where[d] * joined.strides[d];
  std::vector<size_t> order;
  for (size_t d = 0; d < outer.sizes.size(); ++d) {
    if (outer.sizes[d] > 1) order.push_back(d);
  }
  std::ranges::sort(order, std::greater(), [&](size_t d) { return outer.strides[d]; });
  std::vector<Value> positions(outer.sizes.size(), zero);
  for (const size_t d : order) {
    positions[d] = offset / outer.strides[d];
    offset = offset % outer.strides[d];
  }
  return positions;
}

Layout joined_for(const Layout& outer, const Layout& inner) {
  const auto embedding = place(outer, inner);
  return embedding && embedding->has_merged() ? embedding->merged : outer;
}

bool is_box(const Layout& outer, const Layout& inner) { return as_box(outer, inner).has_value(); }

Value extract(const Patch& patch, const Layout& layout) {
  if (patch.layout == layout) return patch.value;
  if (auto map = view_within(patch.layout, layout))
    return view(patch.value, layout.sizes, std::move(*map));
  const auto embedding = place(patch.layout, layout);
  ensure(embedding.has_value(), "a patch covers what is extracted from it");
  const std::vector<size_t>& order = embedding->order;
  Dims permutation(order.begin(), order.end());
  for (size_t d = 0; d < patch.value.rank(); ++d) {
    if (patch.value.size(d) == 1) permutation.push_back(static_cast<int64_t>(d));
  }
  const Value merged = reshape(permute(patch.value, permutation), embedding->merged.sizes);
  return view(merged, layout.sizes, embedding->map);
}

Value overlay(Value under, const Layout& layout, const Patch& patch) {
  // They differ only where one of them has kept float32 for a 16-bit tensor.
  const DType dtype = std::max(under.dtype(), patch.value.dtype());
  const Patch over{patch.layout, cast(patch.value, dtype)};
  under = cast(under, dtype);
  if (const auto boxed = overlay_box(under, layout, over)) return *boxed;
  return overlay_by_address(under, layout, over);
}

}  // namespace spotweld::ops
