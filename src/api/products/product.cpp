#include "api/products/product.h"

#include <numeric>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/composite.h"
#include "spotweld/ops/patch.h"
#include "spotweld/ops/strides.h"

namespace spotweld::api {
namespace {

/// Repeats `x` along a new dimension `dim`. It is a View even if that has size 1.
Value spread(Value x, size_t dim, const Dims& sizes) {
  prim::View map{Dims(x.rank()), std::vector(x.rank(), Dims(sizes.size()))};
  for (size_t d = 0; d < x.rank(); ++d) map.steps[d][d < dim ? d : d + 1] = 1;
  return view(x, sizes, std::move(map));
}

/// Undoes `spread`, on any view that repeats along `dim`.
Value gathered(Value repeated, size_t dim) {
  const Node& node = repeated.node();
  prim::View map = *node.as<prim::View>();
  Dims sizes = node.sizes;
  sizes.erase(sizes.begin() + dim);
  for (Dims& steps : map.steps) steps.erase(steps.begin() + dim);
  return view({repeated.graph(), node.operands[0]}, sizes, std::move(map));
}

Value transposed(Value x) {
  Dims order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-1], order.end()[-2]);
  return permute(x, order);
}

/// The gradient of `x`, laid out as `x` is, so that updating a weight needs no transpose.
Value product_like(Value x, Value left, Value right) {
  const Dims strides = locate(x).layout.strides;
  const bool is_by_columns = strides.end()[-2] == 1 && strides.back() > 1;
  return is_by_columns ? transposed(product(transposed(right), transposed(left)))
                       : product(left, right);
}

}  // namespace

Dims Factors::product_sizes() const {
  Dims sizes = left.sizes();
  sizes.back() = right.sizes().back();
  return sizes;
}

Value product(Value left, Value right) {
  const size_t rank = left.rank();
  Dims terms = left.sizes();
  terms.push_back(right.sizes().back());
  double count = 1;
  for (const int64_t size : terms) count *= static_cast<double>(std::max<int64_t>(size, 1));
  if (count > 0x1p60)
    fail(ErrorKind::Unsupported, "a product of sizes {} is too large", to_string(terms));

  const Value spread_left = spread(left, rank, terms);
  const Value total = sum(spread_left * spread(right, rank - 2, terms), dim_set(rank - 1));
  const Value result = reshape(total, Factors{left, right}.product_sizes());
  return with_derivative(result, {left, right},
                         [](Value grad, Value /*result*/, std::span<const Value> x) {
                           return std::vector{product_like(x[0], grad, transposed(x[1])),
                                              product_like(x[1], transposed(x[0]), grad)};
                         });
}

std::optional<Factors> as_product(Value sum) {
  Graph& graph = sum.graph();
  const size_t rank = sum.rank();
  const auto* reduce = sum.node().as<prim::Reduce>();
  if (reduce == nullptr || reduce->combine != Fn::Add || rank < 3 ||
      reduce->dims != dim_set(rank - 2))
    return std::nullopt;
  const Node& terms = graph[sum.node().operands[0]];
  const auto* map = terms.as<prim::Map>();
  if (map == nullptr || map->fn != Fn::Mul || terms.count() == 0) return std::nullopt;
  const Value left(graph, terms.operands[0]);
  const Value right(graph, terms.operands[1]);
  const auto repeats = [](Value x, size_t dim) {
    return x.node().is<prim::View>() && !contains(varying_dims(x.node()), dim);
  };
  if (!repeats(left, rank - 1) || !repeats(right, rank - 3)) return std::nullopt;
  return Factors{gathered(left, rank - 1), gathered(right, rank - 3)};
}

Located Located::alone(Value value) {
  const Layout layout = Layout::contiguous(value.sizes());
  return {{value.graph(), unmarked(value.graph(), value.id())}, layout, layout};
}

Located locate(Value value, const std::set<NodeId>& stored) {
  const Located alone = Located::alone(value);
  const Node& node = alone.base.node();
  if (const auto* input = node.as<prim::Input>()) {
    const Layout layout{node.sizes, input->strides};
    // The stages may store another value under this layout, so it must not repeat an address.
    return is_nested(layout) ? Located{alone.base, layout, layout} : alone;
  }
  const auto* map = node.as<prim::View>();
  if (stored.contains(alone.base.id()) || node.count() == 0 ||
      (map == nullptr && !node.is<prim::Reshape>()))
    return alone;

  Located located = locate({value.graph(), node.operands[0]}, stored);
  const Layout source = located.layout;
  if (map == nullptr) {
    const bool is_reversed = std::ranges::any_of(source.strides, [](int64_t s) { return s < 0; });
    const auto strides = is_reversed ? std::nullopt : ops::reshaped_strides(source, node.sizes);
    if (!strides) return alone;
    located.layout = {node.sizes, *strides, source.offset};
    return located;
  }
  located.layout = {node.sizes, Dims(node.rank()), source.offset};
  for (size_t d = 0; d < source.sizes.size(); ++d) {
    located.layout.offset += map->starts[d] * source.strides[d];
    for (size_t k = 0; k < node.rank(); ++k)
      located.layout.strides[k] += map->steps[d][k] * source.strides[d];
  }
  return located;
}

}  // namespace spotweld::api
