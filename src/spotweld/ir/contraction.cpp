#include "spotweld/ir/contraction.h"

#include <numeric>

#include "spotweld/ir/builder.h"

namespace spotweld {
namespace {

prim::View with_loops(const prim::View& map, const Dims& which) {
  prim::View picked{map.starts, std::vector<Dims>(map.steps.size())};
  for (size_t d = 0; d < map.steps.size(); ++d) {
    for (const int64_t loop : which) picked.steps[d].push_back(map.steps[d][loop]);
  }
  return picked;
}

}  // namespace

Factor along_loops(Value x, const Dims& loops, size_t loop_count) {
  prim::View map{Dims(x.rank()), std::vector(x.rank(), Dims(loop_count))};
  for (size_t d = 0; d < x.rank(); ++d) map.steps[d][loops[d]] = x.size(d) == 1 ? 0 : 1;
  return {x, std::move(map)};
}

Value contract(const Factor& a, const Factor& b, const Dims& loops, size_t kept) {
  return a.value.graph().add({prim::Contract{{loops.begin() + kept, loops.end()}, {a.map, b.map}},
                              a.value.dtype(),
                              {loops.begin(), loops.begin() + kept},
                              {a.value.id(), b.value.id()}});
}

Dims loops_of(const Node& node) {
  Dims loops = node.sizes;
  for (const int64_t size : node.product()->summed) loops.push_back(size);
  return loops;
}

DimSet moving_loops(const prim::View& map, const Dims& loops) {
  DimSet moving = 0;
  for (const Dims& steps : map.steps) {
    for (size_t k = 0; k < loops.size(); ++k) {
      if (steps[k] != 0 && loops[k] > 1) moving |= dim_set(k);
    }
  }
  return moving;
}

Value seen_along(const Factor& factor, const Dims& loops, const Dims& which) {
  Dims sizes;
  for (const int64_t loop : which) sizes.push_back(loops[loop]);
  return view(factor.value, sizes, with_loops(factor.map, which));
}

Value as_reduction(Graph& graph, const Node& node) {
  const Dims loops = loops_of(node);
  const auto terms = [&](size_t i) {
    return view({graph, node.operands[i]}, loops, node.product()->maps.at(i));
  };
  DimSet summed = 0;
  for (size_t k = node.rank(); k < loops.size(); ++k) summed |= dim_set(k);
  const Value left = terms(0);
  return reshape(sum(left * terms(1), summed), node.sizes);
}

std::optional<Value> as_contraction(Graph& graph, const Node& node) {
  const auto* reduce = node.as<prim::Reduce>();
  if (reduce == nullptr || reduce->combine != Fn::Add) return std::nullopt;
  const Node terms = graph[node.operands[0]];
  const auto is_view = [&](NodeId id) { return graph[id].is<prim::View>(); };
  if (terms.primitive != Primitive(prim::Map{Fn::Mul}) ||
      !std::ranges::all_of(terms.operands, is_view))
    return std::nullopt;

  Dims order(node.rank());
  std::iota(order.begin(), order.end(), 0);
  Dims loops = node.sizes;
  for (size_t d = 0; d < node.rank(); ++d) {
    if (!contains(reduce->dims, d)) continue;
    order.push_back(static_cast<int64_t>(d));
    loops.push_back(terms.sizes[d]);
  }
  const auto factor = [&](size_t i) {
    const Node& seen = graph[terms.operands[i]];
    return Factor{{graph, seen.operands[0]}, with_loops(*seen.as<prim::View>(), order)};
  };
  return contract(factor(0), factor(1), loops, node.rank());
}

}  // namespace spotweld
