#include "spotweld/sparse/cuda/values.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "spotweld/compiler/executable.h"
#include "spotweld/cuda/target.h"
#include "spotweld/ir/builder.h"
#include "spotweld/sparse/coo/formulas.h"
#include "spotweld/sparse/coo/operands.h"

namespace spotweld::sparse::gpu {
namespace {

/// Fewer take no less time, and would only make more plans.
constexpr int64_t kFewestElements = 256;
constexpr size_t kKeptPlans = 256;

/// How many reals a plan takes an operand to have. Kernels read only those that were placed, so any
/// bound will do, and one serves all operands whose positions fit in 32 bits.
int64_t extent_of(const Source& source) {
  const int64_t span = source.span * source.values.element.parts();
  return static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(span, 1 << 30))));
}

/// Declares one source's arguments, in the order of `Arguments::add`, and reads its blocks.
class Reader {
 public:
  Reader(Graph& graph, const Source& source, const Factor& factor)
      : graph_(graph), source_(source), factor_(factor), rank_(factor.block.size() + 2) {}

  /// As [rows, block..., parts].
  Value read(int64_t rows) const {
    const DType dtype = factor_.element.dtype;
    if (source_.values.is_on_host) {
      std::vector<Value> parts;
      for (int part = 0; part < factor_.element.parts(); ++part)
        parts.push_back(graph_.input(dtype, column(1)));
      return concat(parts, rank_ - 1);
    }
    const Value memory = graph_.input(dtype, {extent_of(source_)});
    if (factor_.is_summed) return sums(memory, rows);
    return blocks(memory, factor_.is_uniform ? graph_.constant(int64_t{0}, column(1))
                                             : graph_.input(DType::I64, column(rows)));
  }

 private:
  Dims column(int64_t rows) const {
    Dims sizes(rank_, 1);
    sizes[0] = rows;
    return sizes;
  }

  Value along(size_t dim, int64_t size) const {
    Dims sizes(rank_, 1);
    sizes[dim] = size;
    return positions(graph_, sizes, dim);
  }

  Value blocks(Value memory, Value offsets) const {
    const Dense& values = source_.values;
    for (size_t d = 1; d < values.sizes.size(); ++d) {
      if (values.sizes[d] > 1) offsets = offsets + along(d, values.sizes[d]) * values.strides[d];
    }
    return gather(memory,
                  {factor_.element.is_complex ? offsets * 2 + along(rank_ - 1, 2) : offsets});
  }

  /// Sums start from -0, and an entry with no bin adds -0, which alone changes no sum. It is an
  /// argument so that the addition is not simplified away.
  Value sums(Value memory, int64_t rows) const {
    const DType dtype = sum_dtype(factor_.element.dtype);
    const int64_t entries = source_.placement.bin_rows;
    const Value bins = cast(graph_.input(DType::I32, column(entries)), DType::I64);
    const Value nothing = cast(graph_.input(DType::F32, {}), dtype);
    const Value is_placed = bins < rows;
    const Value offsets = select(is_placed, along(0, entries) * source_.values.strides[0], 0);
    const Value terms = select(is_placed, cast(blocks(memory, offsets), dtype), nothing);
    const Dims sizes = factor_.sizes(rows);
    std::vector<Value> where{bins};
    for (size_t d = 1; d < rank_; ++d) where.push_back(along(d, sizes[d]));
    return broadcast(nothing, sizes) + scatter_add(terms, where, sizes);
  }

  Graph& graph_;
  const Source& source_;
  const Factor& factor_;
  size_t rank_;
};

struct Arguments {
  void add(const Source& source) {
    static constexpr float kNothing = -0.0F;
    const Dense& values = source.values;
    if (values.is_on_host) {
      for (int64_t part = 0; part < values.element.parts(); ++part)
        add_from_host(static_cast<const std::byte*>(values.data) +
                      part * byte_size(values.element.dtype));
      return;
    }
    add(values.data);
    if (source.placement.offsets != nullptr) add(source.placement.offsets);
    if (source.placement.bins != nullptr) {
      add(source.placement.bins);
      add_from_host(&kNothing);
    }
  }

  void add(const void* data) { addresses.push_back(const_cast<void*>(data)); }  // Only read.

  void add_from_host(const void* data) {
    host_scalars.push_back(static_cast<int>(addresses.size()));
    add(data);
  }

  SmallVector<void*, 6> addresses;
  SmallVector<int, 4> host_scalars;
};

std::shared_ptr<const Executable> plan_for(std::span<const Source> sources,
                                           const ResultSpec& result, int64_t rows,
                                           const cuda::Device& device) {
  static auto* const plans = new LruCache<const Executable>(kKeptPlans);
  std::vector<Factor> factors;
  CacheKey key{static_cast<int64_t>(reinterpret_cast<uintptr_t>(&device)), rows,
               std::ssize(sources)};
  for (const Source& source : sources) {
    const auto& [values, placement, span, is_scalar] = source;
    const bool is_summed = placement.bins != nullptr;
    factors.push_back({values.element,
                       {values.sizes.begin() + 1, values.sizes.end()},
                       is_summed,
                       !is_summed && placement.offsets == nullptr,
                       is_scalar});
    key.insert(key.end(), {values.is_on_host ? 0 : extent_of(source), placement.bin_rows,
                           is_summed ? values.strides[0] : 0, std::ssize(values.sizes)});
    for (size_t d = 1; d < values.sizes.size(); ++d)
      key.push_back(values.sizes[d] > 1 ? values.strides[d] : 0);
  }
  describe_product(factors, result.element, result.block, key);
  if (auto plan = plans->find(key)) return plan;

  Graph graph;
  std::vector<Value> arrived;
  for (size_t s = 0; s < sources.size(); ++s)
    arrived.push_back(Reader(graph, sources[s], factors[s]).read(rows));
  graph.output(product_of(factors, arrived, result.element, result.block));
  auto plan = std::make_shared<const Executable>(graph, cuda_target(device.ordinal()));
  plans->insert(key, plan);
  return plan;
}

}  // namespace

int64_t padded_rows(int64_t count, const Dims& block) {
  const int64_t fewest = ceil_div(kFewestElements, std::max<int64_t>(element_count(block), 1));
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(count) | 4)) / 4;
  return std::clamp(round_up(count, step), fewest, kMostEntries);
}

void compute_values(std::span<const Source> sources, const ResultSpec& result, int64_t rows,
                    void* values, cuda::StreamQueue& queue) {
  const int64_t bytes = value_bytes(result);
  if (bytes == 0) return;
  Arguments arguments;
  for (const Source& source : sources) arguments.add(source);
  const std::shared_ptr<void> padded =
      rows > result.count ? queue.allocate(bytes / result.count * rows) : nullptr;
  void* const to = padded ? padded.get() : values;
  plan_for(sources, result, rows, queue.device())
      ->enqueue({arguments.addresses, {&to, 1}}, queue, arguments.host_scalars);
  if (padded) queue.device().copy(values, to, bytes, queue.stream());
}

}  // namespace spotweld::sparse::gpu
