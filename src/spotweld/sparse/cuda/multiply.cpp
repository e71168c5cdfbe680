#include "spotweld/sparse/cuda/multiply.h"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "spotweld/sparse/coo/operands.h"
#include "spotweld/sparse/cuda/kernels.h"
#include "spotweld/sparse/cuda/match.h"
#include "spotweld/sparse/cuda/values.h"

namespace spotweld::sparse {
namespace {

using cuda::StreamQueue;
using gpu::Match;
using gpu::Placed;
using gpu::Request;
using gpu::Source;

int64_t span_of(const Dense& x) { return Layout{x.sizes, x.strides}.span(); }

Request request_for(const Dense& values, bool has_duplicates) {
  const Dims block{values.sizes.begin() + 1, values.sizes.end()};
  if (has_duplicates) return {.bin_rows = gpu::padded_rows(values.sizes[0], block)};
  return {.period = values.sizes[0], .row_stride = values.strides[0]};
}

/// The product of one or two sparse operands, and perhaps a dense one. A pattern may be several
/// copies of the entries that its values have, if no index repeats.
void multiply(std::span<const Coo> operands, const Dense* dense, ResultSpec spec, Output& output,
              StreamQueue& queue) {
  std::vector<Pattern> patterns;
  for (const Coo& x : operands) patterns.push_back(x.pattern);
  const Match match(patterns, queue);
  spec.count = match.count();
  value_bytes(spec);  // Only to check them.
  const Output::Buffers buffers = output.allocate(spec);
  if (spec.count == 0) return;

  std::vector<Request> requests;
  for (const Coo& x : operands)
    requests.push_back(request_for(x.values, match.has_duplicates(requests.size())));
  std::optional<DenseBlocks> blocks;
  if (dense != nullptr) blocks.emplace(*dense, spec);
  const int64_t rows = gpu::padded_rows(spec.count, spec.block);
  const Placed placed =
      match.place(requests, rows, buffers.indices,
                  blocks && !blocks->is_uniform() ? &blocks->sparse_strides : nullptr);

  std::vector<Source> sources;
  for (const Coo& x : operands)
    sources.push_back({x.values, placed.sides.at(sources.size()), span_of(x.values)});
  if (blocks)
    sources.push_back({blocks->first, placed.dense, span_of(*dense), dense->sizes.empty()});
  gpu::compute_values(sources, spec, rows, buffers.values, queue);
}

/// Repeats x's entries along each sparse dimension that broadcasting adds or widens.
void mul_widened(const Coo& x, const Dense& y, const ResultSpec& spec, Output& output,
                 StreamQueue& queue) {
  const Dims& sizes = spec.sparse_sizes;
  gpu::check_dimensions(sizes);
  GpuTensor summed(queue);
  coalesce(x, summed, queue);
  Coo once = summed.view();
  const Dims repeats = repeats_of(x.pattern.sizes, sizes, once.pattern.count);
  const int64_t copies = element_count(repeats);
  const int64_t count = copies * once.pattern.count;
  const std::shared_ptr<void> memory = queue.allocate(std::ssize(sizes) * count * 8 + 8);
  auto* indices = static_cast<int64_t*>(memory.get());
  gpu::Widening widening{once.pattern.indices,
                         indices,
                         once.pattern.count,
                         copies,
                         std::ssize(sizes) - std::ssize(x.pattern.sizes),
                         std::ssize(sizes),
                         {}};
  std::ranges::copy(repeats, std::begin(widening.repeats));
  gpu::launch(queue, "widen_indices", gpu::shape_for(count, queue), widening);
  once.pattern = {sizes, count, indices, count};
  multiply({&once, 1}, &y, spec, output, queue);
}

void mul_dense(const Coo& x, const Dense& y, Element element, Output& output, StreamQueue& queue) {
  check_sizes(x, kSparseOperand);
  const ResultSpec spec = product_spec(x, y, element);
  if (spec.sparse_sizes != x.pattern.sizes) return mul_widened(x, y, spec, output, queue);
  multiply({&x, 1}, &y, spec, output, queue);
}

/// `scalar` has no dimensions. If it stores nothing, neither does the product.
void mul_sparse_scalar(const Coo& x, const Coo& scalar, Output& output, StreamQueue& queue) {
  GpuTensor summed(queue);
  coalesce(scalar, summed, queue);
  const Coo y = summed.view();
  const Dense value{y.values.element, y.values.data};
  const Element element = product_element(x, value);
  if (y.pattern.count > 0) return mul_dense(x, value, element, output, queue);
  const Match checked({&x.pattern, 1}, queue);
  output.allocate({x.pattern.sizes, x.block(), 0, element});
}

}  // namespace

void mul(const Coo& x, const Coo& y, Output& output, Queue& queue) {
  StreamQueue& stream = StreamQueue::from(queue);
  check_sizes(x, kOperandNames[0]);
  check_sizes(y, kOperandNames[1]);
  if (is_scalar_for(y, x)) return mul_sparse_scalar(x, y, output, stream);
  if (is_scalar_for(x, y)) return mul_sparse_scalar(y, x, output, stream);
  multiply(std::array{x, y}, nullptr, product_spec(x, y), output, stream);
}

void mul(const Coo& x, const Dense& y, Output& output, Queue& queue) {
  if (y.is_on_host && !y.sizes.empty())
    fail(ErrorKind::Value, "an operand of shape {} cannot be on the CPU", to_string(y.sizes));
  mul_dense(x, y, product_element(x, y), output, StreamQueue::from(queue));
}

void mul(const Coo& x, const Number& y, Output& output, Queue& queue) {
  const Dense value{.element = y.value.element, .data = y.value.data, .is_on_host = true};
  mul_dense(x, value, product_element(x, y), output, StreamQueue::from(queue));
}

void coalesce(const Coo& x, Output& output, Queue& queue) {
  check_sizes(x, kSparseOperand);
  multiply({&x, 1}, nullptr, {x.pattern.sizes, x.block(), 0, x.values.element}, output,
           StreamQueue::from(queue));
}

void blocks_at(const Coo& x, const Pattern& where, const Dims& block, void* blocks, Queue& queue) {
  StreamQueue& stream = StreamQueue::from(queue);
  check_blocks_at(x, where, block);
  const Match match(std::array{x.pattern, where}, stream);
  const int64_t block_bytes = element_count(block) * x.values.element.bytes();
  if (match.count() == 0 || element_count(x.block()) == 0 || block_bytes == 0)
    return stream.device().fill(blocks, 0, where.count * block_bytes, stream.stream());

  const int64_t rows = gpu::padded_rows(match.count(), block);
  const std::array requests{request_for(x.values, match.has_duplicates(0)),
                            Request{.bin_rows = where.count}};
  const Placed placed = match.place(requests, rows, nullptr);
  const std::shared_ptr<void> found = queue.allocate(rows * block_bytes);
  const std::array sources{Source{x.values, placed.sides[0], span_of(x.values)}};
  gpu::compute_values(sources, {where.sizes, block, rows, x.values.element}, rows, found.get(),
                      stream);
  const gpu::Spreading spreading{found.get(), placed.sides[1].bins, blocks,
                                 where.count, match.count(),        block_bytes};
  gpu::launch(stream, "spread_blocks", gpu::shape_for(where.count * block_bytes / 4, stream),
              spreading);
}

Output::Buffers GpuTensor::allocate(const ResultSpec& spec) {
  const auto take = [&](int64_t bytes) { return queue_.allocate(std::max<int64_t>(bytes, 1)); };
  std::shared_ptr<void> indices = take(spec.count * std::ssize(spec.sparse_sizes) * 8);
  values_ = take(value_bytes(spec));
  indices_ = std::move(indices);
  spec_ = spec;
  return {static_cast<int64_t*>(indices_.get()), values_.get()};
}

Coo GpuTensor::view() const {
  return spec_.view(static_cast<const int64_t*>(indices_.get()), values_.get());
}

}  // namespace spotweld::sparse
