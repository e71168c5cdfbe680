#include "spotweld/sparse/cpu/values/kernels.h"

#include <algorithm>
#include <array>

#include "spotweld/cpu/target.h"
#include "spotweld/ir/builder.h"
#include "spotweld/platform/fork.h"
#include "spotweld/support/lru_cache.h"

namespace spotweld::sparse {
namespace {

/// The largest stays in the first-level cache; the smallest is what a short tail is padded to.
constexpr std::array<int64_t, 7> kTileElements{4096, 2048, 1024, 512, 256, 128, 64};
constexpr size_t kKeptFormulas = 256;

/// `graph_for(rows)` works on that many rows of `width` elements.
template <typename GraphFor>
std::shared_ptr<const Tiles> tiles_for(const CacheKey& key, int64_t width,
                                       const GraphFor& graph_for, LruCache<const Tiles>& cache) {
  if (auto tiles = cache.find(key)) return tiles;
  auto tiles = std::make_shared<Tiles>();
  for (const int64_t elements : kTileElements) {
    const int64_t rows = std::max<int64_t>(elements / width, 1);
    if (tiles->empty() || rows < tiles->back().rows)
      tiles->push_back({rows, Executable(graph_for(rows), cpu_target())});
  }
  cache.insert(key, tiles);
  return tiles;
}

Graph sum_graph(DType dtype, int64_t rows, int64_t width, int64_t bin_count) {
  Graph graph;
  const Dims sizes{bin_count, width};
  const Value blocks = cast(graph.input(dtype, {rows, width}), sum_dtype(dtype));
  const Value bins = cast(graph.input(DType::I32, {rows, 1}), DType::I64);
  const Value sums = graph.input(sum_dtype(dtype), sizes);
  // This adds to `sums` in place, one block after another.
  graph.write(2, Layout::contiguous(sizes),
              sums + scatter_add(blocks, {bins, positions(graph, {1, width}, 1)}, sizes));
  return graph;
}

Graph product_graph(std::span<const Factor> factors, Element element, const Dims& block,
                    int64_t rows) {
  Graph graph;
  std::vector<Value> arrived;
  for (const Factor& factor : factors) {
    const DType dtype = factor.element.dtype;
    arrived.push_back(graph.input(factor.is_summed ? sum_dtype(dtype) : dtype, factor.sizes(rows)));
  }
  graph.output(product_of(factors, arrived, element, block));
  return graph;
}

}  // namespace

std::shared_ptr<const Tiles> sum_kernels(DType dtype, int64_t width, int64_t bin_count) {
  const ForkDelay delay;
  static LruCache<const Tiles> cache(kKeptFormulas);
  thread_local CacheKey key;
  key = {static_cast<int64_t>(dtype), width, bin_count};
  const auto graph_for = [&](int64_t rows) { return sum_graph(dtype, rows, width, bin_count); };
  return tiles_for(key, width, graph_for, cache);
}

std::shared_ptr<const Tiles> product_kernels(std::span<const Factor> factors, Element element,
                                             const Dims& block) {
  const ForkDelay delay;
  static LruCache<const Tiles> cache(kKeptFormulas);
  thread_local CacheKey key;
  key.clear();
  describe_product(factors, element, block, key);
  int64_t width = element_count(block);
  for (const Factor& factor : factors) width = std::max(width, element_count(factor.block));
  const auto graph_for = [&](int64_t rows) { return product_graph(factors, element, block, rows); };
  return tiles_for(key, width, graph_for, cache);
}

}  // namespace spotweld::sparse
