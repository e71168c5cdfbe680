#include "spotweld/autodiff/transposes.h"

#include <algorithm>
#include <optional>

#include "spotweld/ir/builder.h"

namespace spotweld::autodiff {
namespace {

/// A dimension of a view that walks along one dimension of its source.
struct Walk {
  size_t dim;
  int64_t size;
  int64_t step;
};

/// Those along a dimension of the source, with the longest step first.
std::vector<Walk> walks_along(const Dims& steps, const Dims& sizes) {
  std::vector<Walk> walks;
  for (size_t k = 0; k < sizes.size(); ++k) {
    if (steps[k] != 0 && sizes[k] > 1) walks.push_back({k, sizes[k], steps[k]});
  }
  std::ranges::sort(walks, {}, [](const Walk& walk) { return -std::abs(walk.step); });
  return walks;
}

bool overlap(const std::vector<Walk>& walks) {
  int64_t reach = 1;
  for (auto walk = walks.rbegin(); walk != walks.rend(); ++walk) {
    if (std::abs(walk->step) < reach) return true;
    reach += (walk->size - 1) * std::abs(walk->step);
  }
  return false;
}

/// Joins dimension `dim` to the next, leaving its elements `step` apart, with zeros between.
Value interleave(Value x, size_t dim, int64_t step) {
  const int64_t gap = step - x.size(dim + 1);
  Dims sizes = x.sizes();
  sizes[dim] *= step;
  sizes.erase(sizes.begin() + static_cast<ptrdiff_t>(dim + 1));
  return slice(reshape(pad(x, dim + 1, 0, gap, 0), sizes), dim, 0, sizes[dim] - gap);
}

/// Element [..., u, v] is the sum of x[..., i, j, v] over i + j = u.
Value sum_antidiagonals(Value x) {
  const size_t first = x.rank() - 3;
  const size_t longer = x.size(first) >= x.size(first + 1) ? first : first + 1;
  const size_t shorter = 2 * first + 1 - longer;
  const int64_t reach = x.size(shorter) - 1;
  Dims sizes = x.sizes();
  sizes[longer] += reach;
  prim::View skew{Dims(x.rank()), std::vector(x.rank(), Dims(x.rank()))};
  for (size_t d = 0; d < x.rank(); ++d) skew.steps[d][d] = 1;
  skew.starts[longer] = reach;
  skew.steps[longer][shorter] = -1;
  return sum(view(pad(x, longer, reach, reach, 0), sizes, std::move(skew)), dim_set(shorter));
}

/// Adds up overlapping windows, so that `taps` alone walks over all of them. Each element reads
/// the windows that cover it, which unlike a scatter is vectorised in any layout.
Value overlap_add(Value grad, const Walk& windows, const Walk& taps) {
  Dims order;
  for (size_t d = 0; d < grad.rank(); ++d) {
    if (d != windows.dim && d != taps.dim) order.push_back(static_cast<int64_t>(d));
  }
  order.push_back(static_cast<int64_t>(windows.dim));
  order.push_back(static_cast<int64_t>(taps.dim));
  const size_t last = grad.rank() - 1;
  const int64_t hop = windows.step / taps.step;
  const int64_t hops = ceil_div(taps.size, hop);
  const Value whole_hops = pad(permute(grad, order), last, 0, hops * hop - taps.size, 0);

  Dims sizes = whole_hops.sizes();
  sizes[last] = hops;
  sizes.push_back(hop);
  const Value sums = sum_antidiagonals(reshape(whole_hops, sizes));
  sizes.pop_back();
  sizes[last - 1] = 1;
  sizes[last] = (windows.size + hops - 1) * hop;
  const Value line = slice(reshape(sums, sizes), last, 0, (windows.size - 1) * hop + taps.size);

  Dims back(order.size());
  for (size_t d = 0; d < order.size(); ++d) back[order[d]] = static_cast<int64_t>(d);
  return permute(line, back);
}

bool are_sliding_windows(const std::vector<Walk>& walks) {
  return walks.size() == 2 && overlap(walks) && walks[0].step > 0 && walks[1].step > 0 &&
         walks[0].step % walks[1].step == 0;
}

Value scatter_view(const prim::View& map, const Dims& source, Value grad) {
  std::vector<Value> where;
  for (size_t d = 0; d < source.size(); ++d) {
    where.push_back(
        view(grad.graph().iota(source[d]), grad.sizes(), {{map.starts[d]}, {map.steps[d]}}));
  }
  return scatter_add(grad, where, source);
}

/// The dimension along which a position is just each element's own.
std::optional<size_t> counting_dim(Value position, int64_t extent) {
  const auto* map = position.node().as<prim::View>();
  if (map == nullptr || !position.graph()[position.node().operands[0]].is<prim::Iota>())
    return std::nullopt;
  const std::vector<Walk> walks = walks_along(map->steps[0], position.sizes());
  const bool counts =
      walks.size() == 1 && walks[0].step == 1 && walks[0].size == extent && map->starts[0] == 0;
  return counts ? std::optional(walks[0].dim) : std::nullopt;
}

Value padded(const Box& box, const Dims& sizes) {
  Value value = box.value;
  for (size_t d = 0; d < sizes.size(); ++d) {
    value = pad(value, d, box.starts[d], sizes[d] - box.starts[d] - value.size(d), 0);
  }
  return value;
}

/// Takes boxes that are cut only along `dim` and do not overlap, and joins them.
std::optional<Value> take_slices(std::vector<Box>& boxes, const Dims& sizes, size_t dim) {
  std::ranges::stable_sort(boxes, {}, [dim](const Box& box) { return box.starts[dim]; });
  std::vector<Value> pieces;
  std::vector<Box> rest;
  int64_t end = 0;
  for (const Box& box : boxes) {
    Dims whole = box.value.sizes();
    const int64_t length = std::exchange(whole[dim], sizes[dim]);
    if (whole != sizes || length == sizes[dim] || box.starts[dim] < end) {
      rest.push_back(box);
      continue;
    }
    whole[dim] = box.starts[dim] - end;
    if (whole[dim] > 0) pieces.push_back(broadcast(box.value.constant_like(0), whole));
    pieces.push_back(box.value);
    end = box.starts[dim] + length;
  }
  if (boxes.size() - rest.size() < 2) return std::nullopt;
  boxes = std::move(rest);
  return pad(concat(pieces, dim), dim, 0, sizes[dim] - end, 0);
}

}  // namespace

Box transpose_view(const prim::View& map, const Dims& source, Value grad) {
  std::vector<std::vector<Walk>> walks;
  DimSet moving = 0;
  bool is_tangled = false;
  for (const Dims& steps : map.steps) {
    for (const Walk& walk : walks.emplace_back(walks_along(steps, grad.sizes()))) {
      is_tangled |= contains(moving, walk.dim);
      moving |= dim_set(walk.dim);
    }
  }
  DimSet repeating = 0;
  for (size_t k = 0; k < grad.rank(); ++k) {
    if (!contains(moving, k) && grad.size(k) > 1) repeating |= dim_set(k);
  }
  if (repeating != 0) grad = sum(grad, repeating);
  for (size_t d = 0; d < source.size() && !is_tangled; ++d) {
    if (!are_sliding_windows(walks[d])) continue;
    grad = overlap_add(grad, walks[d][0], walks[d][1]);
    walks[d] = walks_along(map.steps[d], grad.sizes());
  }
  if (is_tangled || std::ranges::any_of(walks, overlap))
    return Box::whole(scatter_view(map, source, grad));

  // Each dimension of the source becomes its walks, all forwards, and one of size 1 to grow from.
  size_t rank = source.size();
  for (const std::vector<Walk>& along : walks) rank += along.size();
  prim::View order{Dims(grad.rank()), std::vector(grad.rank(), Dims(rank))};
  Dims sizes;
  Dims starts = map.starts;
  for (size_t d = 0; d < source.size(); ++d) {
    for (const Walk& walk : walks[d]) {
      order.steps[walk.dim][sizes.size()] = walk.step < 0 ? -1 : 1;
      order.starts[walk.dim] = walk.step < 0 ? walk.size - 1 : 0;
      starts[d] += order.starts[walk.dim] * walk.step;
      sizes.push_back(walk.size);
    }
    sizes.push_back(1);
  }
  Value value = view(grad, sizes, std::move(order));
  for (size_t d = 0; d < source.size(); ++d) {
    for (size_t i = walks[d].size(); i-- > 0;) {
      value = interleave(value, d + i, std::abs(walks[d][i].step));
    }
  }
  return {value, starts};
}

Value transpose_gather(const std::vector<Value>& where, const Dims& source, Value grad) {
  prim::View spread{Dims(grad.rank()), std::vector(grad.rank(), Dims(source.size()))};
  std::vector<size_t> picked;
  DimSet counted = 0;
  int64_t rows = 1;
  for (size_t d = 0; d < source.size(); ++d) {
    const std::optional<size_t> dim = counting_dim(where[d], source[d]);
    if (dim && !contains(counted, *dim)) {
      counted |= dim_set(*dim);
      spread.steps[*dim][d] = 1;
      rows *= source[d];
    } else if (source[d] > 1) {
      picked.push_back(d);
    }
  }
  if (rows != grad.count()) return scatter_add(grad, where, source);

  Value value = view(grad, source, spread);
  for (const size_t d : picked) {
    // Narrow positions fill twice as many lanes.
    const DType dtype = source[d] < Scalar::highest(DType::I32).as_int() ? DType::I32 : DType::I64;
    const Value position = cast(minimum(maximum(where[d], 0), source[d] - 1), dtype);
    const Value own = cast(positions(grad.graph(), source, d), dtype);
    value = select(eq(view(position, source, spread), own), value, 0);
  }
  return value;
}

Value add_up(std::vector<Box> boxes, const Dims& sizes) {
  const auto is_cut = [&](const Box& box) { return box.value.node().sizes != sizes; };
  std::optional<Value> total;
  const auto add = [&](Value term) { total = total ? *total + term : term; };
  for (size_t d = 0; d < sizes.size() && std::ranges::count_if(boxes, is_cut) > 1; ++d) {
    while (const std::optional<Value> joined = take_slices(boxes, sizes, d)) add(*joined);
  }
  for (const Box& box : boxes) add(is_cut(box) ? padded(box, sizes) : box.value);
  ensure(total.has_value(), "a sum has a term");
  return *total;
}

}  // namespace spotweld::autodiff
