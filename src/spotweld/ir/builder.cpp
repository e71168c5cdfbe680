#include "spotweld/ir/builder.h"

#include <algorithm>
#include <bit>

namespace spotweld {
namespace {

/// A view of a tensor of rank `from`, with rank `to`, that reads only the first element.
prim::View still_view(size_t from, size_t to) { return {Dims(from), std::vector(from, Dims(to))}; }

void expect_dim(const char* op, Value x, size_t dim) {
  if (dim < x.rank()) return;
  fail(ErrorKind::Index, "{}: shape {} has no dimension {}", op, to_string(x.sizes()), dim);
}

/// Broadcasts values together, and gives their common shape.
Dims broadcast_all(std::span<const Value> values, NodeIds& ids) {
  Dims sizes;
  for (const Value value : values) {
    if (&value.graph() != &values[0].graph()) fail(ErrorKind::Value, "operands from two graphs");
    if (value.node().sizes != sizes) sizes = broadcast_sizes(sizes, value.node().sizes);
  }
  for (const Value value : values) ids.push_back(broadcast(value, sizes).id());
  return sizes;
}

}  // namespace

Value Value::constant_like(Scalar number) const { return graph_->constant(number.to(dtype())); }

Value Value::apply(Fn fn, DType dtype, std::span<const Value> operands) {
  Node node{prim::Map{fn}, dtype, {}};
  node.sizes = broadcast_all(operands, node.operands);
  return operands[0].graph().add(std::move(node));
}

Dims broadcast_sizes(const Dims& left, const Dims& right) {
  Dims sizes(std::max(left.size(), right.size()));
  for (size_t back = 1; back <= sizes.size(); ++back) {
    const int64_t a = back <= left.size() ? left[left.size() - back] : 1;
    const int64_t b = back <= right.size() ? right[right.size() - back] : 1;
    if (a != b && a != 1 && b != 1) {
      fail(ErrorKind::Runtime,
           "cannot broadcast {} with {}: dimension {} is {} on the left and {} on the right. "
           "Make the sizes equal, or make one of them 1.",
           to_string(left), to_string(right), sizes.size() - back, a, b);
    }
    sizes[sizes.size() - back] = a == 1 ? b : a;
  }
  return sizes;
}

Value view(Value x, const Dims& sizes, prim::View map) {
  return x.graph().add({std::move(map), x.dtype(), sizes, {x.id()}});
}

Value broadcast(Value x, const Dims& sizes) {
  if (x.node().sizes == sizes) return x;
  if (broadcast_sizes(x.sizes(), sizes) != sizes) {
    fail(ErrorKind::Runtime, "cannot broadcast {} to {}", to_string(x.sizes()), to_string(sizes));
  }
  if (const auto* constant = x.node().as<prim::Constant>()) {
    return x.graph().constant(constant->value, sizes);
  }
  prim::View map = still_view(x.rank(), sizes.size());
  const size_t added = sizes.size() - x.rank();
  for (size_t d = 0; d < x.rank(); ++d) map.steps[d][added + d] = x.size(d) == 1 ? 0 : 1;
  return view(x, sizes, std::move(map));
}

Value permute(Value x, const Dims& order) {
  prim::View map = still_view(x.rank(), x.rank());
  Dims sizes;
  DimSet seen = 0;
  for (const int64_t from : order) {
    const auto dim = static_cast<size_t>(from);
    expect_dim("permute", x, dim);
    seen |= dim_set(dim);
    sizes.push_back(x.size(dim));
  }
  if (order.size() != x.rank() || static_cast<size_t>(std::popcount(seen)) != x.rank()) {
    fail(ErrorKind::Runtime, "permute: {} does not name each of {} dimensions once",
         to_string(order), x.rank());
  }
  for (size_t k = 0; k < order.size(); ++k) map.steps[static_cast<size_t>(order[k])][k] = 1;
  return view(x, sizes, std::move(map));
}

Value reshape(Value x, const Dims& sizes) {
  if (x.node().sizes == sizes) return x;
  return x.graph().add({prim::Reshape{}, x.dtype(), sizes, {x.id()}});
}

Value slice(Value x, size_t dim, int64_t start, int64_t count, int64_t step) {
  expect_dim("slice", x, dim);
  if (start == 0 && step == 1 && count == x.size(dim)) return x;
  prim::View map = still_view(x.rank(), x.rank());
  for (size_t d = 0; d < x.rank(); ++d) map.steps[d][d] = d == dim ? step : 1;
  map.starts[dim] = start;
  Dims sizes = x.sizes();
  sizes[dim] = count;
  return view(x, sizes, std::move(map));
}

Value concat(const std::vector<Value>& pieces, size_t dim) {
  if (pieces.empty()) fail(ErrorKind::Value, "concat: needs at least one piece");
  if (pieces.size() == 1) return pieces[0];
  Node node{prim::Concat{static_cast<int>(dim)}, pieces[0].dtype(), pieces[0].sizes()};
  int64_t total = 0;
  for (const Value piece : pieces) {
    expect_dim("concat", piece, dim);
    total += piece.size(dim);
    node.operands.push_back(piece.id());
  }
  node.sizes[dim] = total;
  return pieces[0].graph().add(std::move(node));
}

Value pad(Value x, size_t dim, int64_t before, int64_t after, Scalar fill) {
  expect_dim("pad", x, dim);
  const int64_t total = before + x.size(dim) + after;
  // The part of the result that x covers.
  const int64_t begin = std::clamp<int64_t>(before, 0, std::max<int64_t>(total, 0));
  const int64_t end = std::clamp(before + x.size(dim), begin, std::max(total, begin));
  const auto border = [&](int64_t size) {
    Dims sizes = x.sizes();
    sizes[dim] = size;
    return x.graph().constant(fill.to(x.dtype()), sizes);
  };
  if (begin == end) return border(total);
  std::vector<Value> pieces;
  if (begin > 0) pieces.push_back(border(begin));
  pieces.push_back(slice(x, dim, begin - before, end - begin));
  if (end < total) pieces.push_back(border(total - end));
  return concat(pieces, dim);
}

Value positions(Graph& graph, const Dims& sizes, size_t dim) {
  prim::View map = still_view(1, sizes.size());
  map.steps[0].at(dim) = 1;
  return view(graph.iota(sizes[dim]), sizes, std::move(map));
}

Value gather(Value source, const std::vector<Value>& where) {
  Node node{prim::Gather{}, source.dtype(), {}, {source.id()}};
  node.sizes = broadcast_all(where, node.operands);
  return source.graph().add(std::move(node));
}

Value scatter_add(Value values, const std::vector<Value>& where, const Dims& sizes) {
  std::vector<Value> operands{values};
  operands.insert(operands.end(), where.begin(), where.end());
  Node node{prim::Scatter{}, values.dtype(), sizes};
  broadcast_all(operands, node.operands);
  return values.graph().add(std::move(node));
}

Value scan(const prim::Scan& how, Value x, Value factors) {
  Node node{how, x.dtype(), x.sizes(), {x.id()}};
  if (factors.is_defined()) node.operands.push_back(factors.id());
  return x.graph().add(std::move(node));
}

Value segment_ids(Value pointers, int64_t count) {
  return pointers.graph().add({prim::SegmentIds{}, DType::I64, {count}, {pointers.id()}});
}

Value update(Value base, const std::vector<Value>& where, Value values, std::optional<Fn> combine) {
  std::vector<Value> operands{values};
  operands.insert(operands.end(), where.begin(), where.end());
  Node node{prim::Update{combine}, base.dtype(), base.sizes()};
  broadcast_all(operands, node.operands);
  node.operands.push_back(base.id());
  return base.graph().add(std::move(node));
}

std::vector<Value> positions_of(Graph& graph, const prim::View& map, const Dims& sizes,
                                const Dims& within) {
  std::vector<Value> where;
  for (size_t d = 0; d < within.size(); ++d)
    where.push_back(view(graph.iota(within[d]), sizes, {{map.starts[d]}, {map.steps[d]}}));
  return where;
}

Value reduce(Fn combine, Value x, DimSet dims) {
  Dims sizes = x.sizes();
  for (size_t d = 0; d < sizes.size(); ++d) sizes[d] = contains(dims, d) ? 1 : sizes[d];
  return x.graph().add({prim::Reduce{combine, dims}, x.dtype(), sizes, {x.id()}});
}

Value check(Value x, Value ok, ErrorKind kind, std::string before, std::string after) {
  Node node{prim::Check{kind, std::move(before), std::move(after)}, x.dtype(), {}};
  node.sizes = broadcast_all(std::array{x, ok}, node.operands);
  return x.graph().add(std::move(node));
}

}  // namespace spotweld
