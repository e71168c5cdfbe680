#include "spotweld/sparse/cpu/multiply.h"

#include <algorithm>
#include <array>

#include "spotweld/platform/executable_memory.h"
#include "spotweld/platform/memory.h"
#include "spotweld/sparse/coo/operands.h"
#include "spotweld/sparse/cpu/indices/match.h"
#include "spotweld/sparse/cpu/tasks.h"
#include "spotweld/sparse/cpu/values/blocks.h"

namespace spotweld::sparse {
namespace {

/// Refuses before any index is matched, so that a host that then does the work loses no time. To
/// ask the system on every call would take longer than a small product.
void require_kernels() {
  static const bool kWasRefused = objection_to_executable_memory().has_value();
  if (kWasRefused) require_executable_memory();
}

/// Asks for the result's memory, and fills in its indices.
Output::Buffers begin_result(ResultSpec& spec, const Match& match, Output& output,
                             Threads& threads) {
  spec.count = match.count;
  const int64_t bytes = value_bytes(spec);
  const Output::Buffers buffers = output.allocate(spec);
  prefer_huge_pages(buffers.indices, spec.count * std::ssize(spec.sparse_sizes) * 8);
  prefer_huge_pages(buffers.values, bytes);
  match.write_indices(buffers.indices, threads);
  return buffers;
}

/// Repeats the entries of `once`, which has the sizes `from`, along each dimension that
/// broadcasting to `to` adds or widens.
Match repeat(const Match& once, const Dims& from, const Dims& to, Workspace& workspace,
             Threads& threads) {
  const size_t added = to.size() - from.size();
  const Dims repeats = repeats_of(from, to, once.count);
  const int64_t copies = element_count(repeats);
  const int64_t count = copies * once.count;
  if (count == 0) return {KeyFormat(to)};

  auto* own = workspace.take<int64_t>(std::ssize(from) * once.count);
  once.write_indices(own, threads);
  auto* indices = workspace.take<int64_t>(std::ssize(to) * count);
  int64_t period = copies;
  for (size_t d = 0; d < to.size(); ++d) {
    period /= repeats[d];
    for (int64_t copy = 0; copy < copies; ++copy) {
      int64_t* run = indices + static_cast<int64_t>(d) * count + copy * once.count;
      if (d >= added && repeats[d] == 1) {
        std::copy_n(own + static_cast<int64_t>(d - added) * once.count, once.count, run);
      } else {
        std::fill_n(run, once.count, copy / period % repeats[d]);
      }
    }
  }

  // No index repeats, so grouping only orders them. Its selection may sum, with one entry a bin.
  Match all = group({to, count, indices, count}, kSparseOperand, workspace, threads);
  const Entry* places = places_of(all.selections[0], count, count, workspace);
  auto* picks = workspace.take<Entry>(count);
  for (int64_t i = 0; i < count; ++i) picks[places[i]] = once.selections[0].picks[i % once.count];
  all.selections[0] = once.selections[0];
  all.selections[0].picks = {picks};
  return all;
}

/// Where y's block for each entry of the result begins.
const int64_t* offsets_in(const Dims& strides, const int64_t* indices, int64_t count,
                          Workspace& workspace, Threads& threads) {
  auto* offsets = workspace.take<int64_t>(count);
  run_shares(count, threads, [&](int64_t begin, int64_t end) {
    std::fill(offsets + begin, offsets + end, 0);
    const int64_t* row = indices;
    for (const int64_t stride : strides) {
      for (int64_t i = begin; i < end; ++i) offsets[i] += row[i] * stride;
      row += count;
    }
  });
  return offsets;
}

void mul_dense(const Coo& x, const Dense& y, Element element, Output& output, Threads& threads) {
  require_kernels();
  check_sizes(x, kSparseOperand);
  ResultSpec spec = product_spec(x, y, element);
  Workspace workspace;
  Match match = group(x.pattern, kSparseOperand, workspace, threads);
  if (spec.sparse_sizes != x.pattern.sizes)
    match = repeat(match, x.pattern.sizes, spec.sparse_sizes, workspace, threads);
  const Output::Buffers buffers = begin_result(spec, match, output, threads);

  const DenseBlocks blocks(y, spec);
  const int64_t* offsets = blocks.is_uniform() ? nullptr
                                               : offsets_in(blocks.sparse_strides, buffers.indices,
                                                            spec.count, workspace, threads);
  const std::array sources{Source{x.values, match.selections[0]},
                           Source{blocks.first, {}, offsets, y.sizes.empty()}};
  compute_values(sources, spec, buffers.values, workspace, threads);
}

/// `scalar` has no dimensions. If it stores nothing, neither does the product.
void mul_sparse_scalar(const Coo& x, const Coo& scalar, Output& output, Threads& threads) {
  const CpuTensor summed = coalesce(scalar, threads);
  const Coo y = summed.view();
  const Dense value{y.values.element, y.values.data};
  const Element element = product_element(x, value);
  if (y.pattern.count > 0) return mul_dense(x, value, element, output, threads);
  Workspace workspace;
  group(x.pattern, kSparseOperand, workspace, threads);  // Only to check it.
  output.allocate({x.pattern.sizes, x.block(), 0, element});
}

}  // namespace

void mul(const Coo& x, const Coo& y, Output& output, Threads& threads) {
  require_kernels();
  check_sizes(x, kOperandNames[0]);
  check_sizes(y, kOperandNames[1]);
  if (is_scalar_for(y, x)) return mul_sparse_scalar(x, y, output, threads);
  if (is_scalar_for(x, y)) return mul_sparse_scalar(y, x, output, threads);
  ResultSpec spec = product_spec(x, y);

  Workspace workspace;
  const Match both = match(x.pattern, y.pattern, workspace, threads);
  const Output::Buffers buffers = begin_result(spec, both, output, threads);
  const std::array sources{Source{x.values, both.selections[0]},
                           Source{y.values, both.selections[1]}};
  compute_values(sources, spec, buffers.values, workspace, threads);
}

void mul(const Coo& x, const Dense& y, Output& output, Threads& threads) {
  mul_dense(x, y, product_element(x, y), output, threads);
}

void mul(const Coo& x, const Number& y, Output& output, Threads& threads) {
  mul_dense(x, y.value, product_element(x, y), output, threads);
}

void coalesce(const Coo& x, Output& output, Threads& threads) {
  check_sizes(x, kSparseOperand);
  Workspace workspace;
  const Match distinct = group(x.pattern, kSparseOperand, workspace, threads);
  ResultSpec spec{x.pattern.sizes, x.block(), 0, x.values.element};
  const Output::Buffers buffers = begin_result(spec, distinct, output, threads);
  const std::array sources{Source{x.values, distinct.selections[0]}};
  compute_values(sources, spec, buffers.values, workspace, threads);
}

void blocks_at(const Coo& x, const Pattern& where, const Dims& block, void* blocks,
               Threads& threads) {
  check_blocks_at(x, where, block);
  Workspace workspace;
  const Match both = match(x.pattern, where, workspace, threads);
  const ResultSpec spec{where.sizes, block, both.count, x.values.element};
  const int64_t bytes = element_count(block) * spec.element.bytes();
  auto* found = workspace.take<std::byte>((both.count + 1) * bytes);
  const std::array sources{Source{x.values, both.selections[0]}};
  compute_values(sources, spec, found, workspace, threads);
  std::fill_n(found + both.count * bytes, bytes, std::byte{0});
  const Entry* places = places_of(both.selections[1], where.count, both.count, workspace);
  pick_blocks(found, places, where.count, bytes, blocks);
}

}  // namespace spotweld::sparse
