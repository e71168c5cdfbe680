#include "spotweld/sparse/cuda/match.h"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "spotweld/sparse/coo/operands.h"
#include "spotweld/sparse/cuda/kernels.h"
#include "spotweld/support/error.h"

namespace spotweld::sparse::gpu {
namespace {

/// Up to here every key has a slot, and nothing is searched or sorted.
constexpr int64_t kSlotsPerEntry = 16;
/// Up to here one block does all the matching, which spares several launches.
constexpr int64_t kEntriesInOneBlock = int64_t{2} * kSortedTile;
/// A filter is not worth building from more keys than this for each that it would test.
constexpr int64_t kFilterKeysPerEntry = 4;
constexpr int64_t kFilterBitsPerKey = 16;

/// Lays arrays out in one block of memory, so that a call allocates once.
template <typename Body>
std::shared_ptr<void> allocate_together(Queue& queue, const Body& body) {
  int64_t bytes = 0;
  std::byte* base = nullptr;
  const auto take = [&]<typename T>(T*& array, int64_t count) {
    if (base != nullptr) array = reinterpret_cast<T*>(base + bytes);
    bytes += round_up(count * int64_t{sizeof(T)}, 16);
    return bytes;
  };
  body(take);
  std::shared_ptr<void> memory = queue.allocate(std::exchange(bytes, 0) + 16);
  base = static_cast<std::byte*>(memory.get());
  body(take);
  return memory;
}

/// The side whose keys the others search, or -1 if keys are slots.
int64_t side_to_list(std::span<const Pattern> patterns, int64_t space, int64_t entries) {
  const bool is_grouped = patterns.size() == 1 && patterns[0].is_coalesced;
  if (!is_grouped && space <= std::min(kSlotsPerEntry * entries, kMostEntries)) return -1;
  const auto cost = [](const Pattern& x) { return std::pair(!x.is_coalesced, x.count); };
  return std::ranges::min_element(patterns, {}, cost) - patterns.begin();
}

/// Only now do the indices cross to the host.
[[noreturn]] void report_fault(Pattern pattern, std::string_view name, cuda::StreamQueue& queue) {
  const Layout layout{{std::ssize(pattern.sizes), pattern.count},
                      {pattern.dim_stride, pattern.entry_stride}};
  std::vector<int64_t> indices(static_cast<size_t>(layout.span()));
  queue.device().copy(indices.data(), pattern.indices, layout.span() * 8, queue.stream());
  queue.wait();
  pattern.indices = indices.data();
  report_first_fault(pattern, name);
}

}  // namespace

void check_dimensions(const Dims& sparse_sizes) {
  if (std::ssize(sparse_sizes) > kMostDims) {
    fail(ErrorKind::Unsupported, "a tensor has {} sparse dimensions, and the limit on a GPU is {}",
         sparse_sizes.size(), kMostDims);
  }
}

Match::Match(std::span<const Pattern> patterns, cuda::StreamQueue& queue) : queue_(queue) {
  const auto name_of = [&](size_t s) {
    return patterns.size() == 1 ? kSparseOperand : kOperandNames.at(s);
  };
  const Dims& sizes = patterns[0].sizes;
  check_dimensions(sizes);
  if (queue.device().is_capturing(queue.stream())) {
    fail(ErrorKind::Runtime,
         "a sparse operation cannot be captured in a CUDA graph: the size of its result depends on "
         "its indices");
  }
  Matching& m = matching_;
  m.dims = std::ssize(sizes);
  std::ranges::copy(sizes, std::begin(m.sizes));
  int64_t entries = 0;
  for (size_t s = 0; s < patterns.size(); ++s) {
    const Pattern& x = patterns[s];
    check_count(x, name_of(s));
    Side& side = m.sides[s];
    side.indices = x.indices;
    side.dim_stride = x.dim_stride;
    side.entry_stride = x.entry_stride;
    side.count = x.count;
    side.is_coalesced = x.is_coalesced || x.count < 2;
    entries += x.count;
  }
  if (entries == 0) return;

  const int64_t space = checked_count(sizes);
  m.listed = side_to_list(patterns, space, entries);
  const bool has_list = m.listed >= 0;
  const bool sorts = has_list && !m.sides[m.listed].is_coalesced;
  m.slot_count = has_list ? m.sides[m.listed].count : space;
  const bool merges = sorts && m.slot_count > kSortedTile;
  const bool is_small = entries <= kEntriesInOneBlock && !merges;
  const int64_t others = entries - m.slot_count;
  const bool sieves =
      merges && patterns.size() == 2 && others <= kFilterKeysPerEntry * m.slot_count;
  const auto filter_bits = static_cast<int>(
      std::bit_width(static_cast<uint64_t>(sieves ? others * kFilterBitsPerKey : 1)));
  m.filter_shift = 64 - filter_bits;
  const int64_t words = ceil_div(m.slot_count, 32);
  m.chunks = is_small ? 1 : std::clamp<int64_t>(ceil_div(words, kThreads), 1, kThreads);
  m.chunk_words = std::max<int64_t>(ceil_div(words, m.chunks), 1);

  memory_ = allocate_together(queue, [&](const auto& take) {
    const auto searches = [&](int64_t s) {
      return s < std::ssize(patterns) && (s != m.listed || sorts);
    };
    int64_t zeroed = take(m.outcome, 1);
    if (sieves) zeroed = take(m.filter, ceil_div(int64_t{1} << filter_bits, 32));
    for (const int s : {0, 1}) {
      if (searches(s)) zeroed = take(m.sides[s].marks, words);
    }
    m.zeroed_words = zeroed / 4;
    for (const int s : {0, 1}) {
      if (searches(s)) take(m.sides[s].slots, m.sides[s].count);
    }
    if (has_list) take(m.list, m.slot_count);
    if (merges) take(m.merged, m.slot_count);
    take(m.shared, words);
    take(m.ranks, words);
    take(m.totals, m.chunks);
  });

  if (is_small) {
    const auto threads =
        std::min<int64_t>(round_up(ceil_div(entries, 2), cuda::kWarp), kMostThreads);
    launch(queue, "match_in_one_block", {1, static_cast<int>(threads)}, m);
  } else {
    run_in_grids();
  }
  queue.device().copy(&outcome_, m.outcome, sizeof(Outcome), queue.stream());
  queue.wait();
  for (size_t s = 0; s < patterns.size(); ++s) {
    if ((outcome_.flags & kIsFaulty << s) != 0) report_fault(patterns[s], name_of(s), queue);
  }
}

void Match::run_in_grids() {
  Matching& m = matching_;
  const auto run = [&](std::string_view entry, int64_t items) {
    launch(queue_, entry, shape_for(items, queue_), m);
  };
  queue_.device().fill(m.outcome, 0, m.zeroed_words * 4, queue_.stream());
  if (m.filter != nullptr) run("hash_keys", m.sides[1 - m.listed].count);
  if (m.list != nullptr) run("list_keys", m.slot_count);
  if (m.list != nullptr && !m.sides[m.listed].is_coalesced) {
    const auto tiles = static_cast<int>(ceil_div(m.slot_count, kSortedTile));
    launch(queue_, "sort_tiles", {tiles, kMostThreads}, m);
    for (m.run = kSortedTile; m.run < m.slot_count; m.run *= 2) {
      run("merge_runs", m.slot_count);
      std::swap(m.list, m.merged);
    }
  }
  if (m.sides[0].slots != nullptr || m.sides[1].slots != nullptr)
    run("find_slots", std::max(m.sides[0].count, m.sides[1].count));
  launch(queue_, "rank_slots", {static_cast<int>(m.chunks), kThreads}, m);
}

Placed Match::place(std::span<const Request> requests, int64_t rows, int64_t* indices,
                    const Dims* dense_strides) const {
  Matching m = matching_;
  m.result = indices;
  m.count = count();
  m.rows = rows;
  if (dense_strides != nullptr) std::ranges::copy(*dense_strides, std::begin(m.dense_strides));
  Placed placed;
  placed.memory = allocate_together(queue_, [&](const auto& take) {
    for (size_t s = 0; s < requests.size(); ++s) {
      Side& side = m.sides[s];
      side.bin_rows = requests[s].bin_rows;
      side.period = requests[s].period;
      side.row_stride = requests[s].row_stride;
      side.bin_rows > 0 ? take(side.bins, side.bin_rows) : take(side.offsets, rows);
      placed.sides.at(s) = {side.bins, side.bin_rows, side.offsets};
    }
    if (dense_strides != nullptr) take(m.dense_offsets, rows);
  });
  placed.dense.offsets = m.dense_offsets;
  const int64_t items = std::max({m.slot_count, m.sides[0].count, m.sides[1].count});
  launch(queue_, "place_entries", shape_for(items, queue_), m);
  return placed;
}

}  // namespace spotweld::sparse::gpu
