#include "spotweld/sparse/cuda/kernels.h"

#include <algorithm>

#include "spotweld/sparse/cuda/arguments.h"
#include "spotweld/support/layout.h"

namespace spotweld::sparse::gpu {
namespace {

constexpr std::string_view kTypes = R"cuda(
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
)cuda";

constexpr std::string_view kBasics = R"cuda(
#define INLINE __device__ __forceinline__
// Lets a kernel refer to its argument without copying it to each thread's local memory.
#if __CUDA_ARCH__ >= 700
#define IN_PLACE __grid_constant__
#else
#define IN_PLACE
#endif
// Unrolling would gain nothing, and cost registers and seconds of compiling.
#define ROLLED _Pragma("unroll 1")
#define EACH(i, count)                                                         \
  ROLLED                                                                       \
  for (int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x; i < (count); \
       i += (int64_t)gridDim.x * blockDim.x)

// Above every key, with room to add 1. Its low half is kNoSlot.
constexpr uint64_t kNoKey = ~0ull >> 1;
constexpr uint32_t kNoSlot = ~0u;

// Whether they were all set before. Looking first spares the atomic where entries crowd.
INLINE bool set_bits(uint32_t* word, uint32_t bits) {
  return (*(volatile uint32_t*)word & bits) == bits || (atomicOr(word, bits) & bits) == bits;
}

// How many of the keys are less than `key`.
INLINE uint32_t count_below(const uint64_t* keys, uint32_t count, uint64_t key) {
  uint32_t low = 0;
  while (low < count) {
    const uint32_t middle = low + (count - low) / 2;
    if (keys[middle] < key) low = middle + 1;
    else count = middle;
  }
  return low;
}

// The sum over the block's earlier threads. All threads call it, and each gets the whole sum too.
INLINE uint32_t sum_before(uint32_t value, uint32_t& total) {
  __shared__ uint32_t of_warps[kMostThreads / 32];
  const uint32_t lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  uint32_t through = value;
  for (uint32_t step = 1; step < 32; step *= 2) {
    const uint32_t earlier = __shfl_up_sync(~0u, through, step);
    if (lane >= step) through += earlier;
  }
  if (lane == 31) of_warps[warp] = through;
  __syncthreads();
  total = 0;
  ROLLED for (uint32_t other = 0; other < blockDim.x / 32; ++other) {
    if (other == warp) through += total;
    total += of_warps[other];
  }
  __syncthreads();
  return through - value;
}

INLINE uint64_t key_of(const Matching& m, const Side& side, int64_t entry) {
  uint64_t key = 0;
  bool is_inside = true;
  ROLLED for (int d = 0; d < m.dims; ++d) {
    const uint64_t index = side.indices[d * side.dim_stride + entry * side.entry_stride];
    is_inside &= index < (uint64_t)m.sizes[d];
    key = key * m.sizes[d] + index;
  }
  return is_inside ? key : kNoKey;
}

INLINE uint64_t checked_key(const Matching& m, int s, int64_t entry) {
  const Side& side = m.sides[s];
  const uint64_t key = key_of(m, side, entry);
  if (key == kNoKey || (side.is_coalesced && entry > 0 && key_of(m, side, entry - 1) >= key))
    set_bits(&m.outcome->flags, kIsFaulty << s);
  return key;
}

INLINE uint64_t hash_of(const Matching& m, uint64_t key) {
  return key * 0x9e3779b97f4a7c15ull >> m.filter_shift;
}

INLINE uint32_t list_length(const Matching& m) {
  return m.filter != nullptr ? m.outcome->sieved : (uint32_t)m.slot_count;
}
)cuda";

constexpr std::string_view kMatching = R"cuda(
// What passes a filter arrives in any order, but the list is sorted before anything depends on it.
INLINE void list_step(const Matching& m) {
  EACH(entry, m.sides[m.listed].count) {
    const uint64_t key = checked_key(m, (int)m.listed, entry);
    if (m.filter == nullptr) {
      m.list[entry] = key;
    } else if (const uint64_t bit = hash_of(m, key); m.filter[bit / 32] >> bit % 32 & 1) {
      m.list[atomicAdd(&m.outcome->sieved, 1u)] = key;
    }
  }
}

// A bitonic network over the block's tile.
INLINE void sort_step(const Matching& m) {
  __shared__ uint64_t tile[kSortedTile];
  const uint32_t begin = blockIdx.x * kSortedTile, length = list_length(m);
  if (begin >= length) return;
  const uint32_t count = min(length - begin, (uint32_t)kSortedTile);
  uint32_t size = 1;
  while (size < count) size *= 2;
  ROLLED for (uint32_t i = threadIdx.x; i < size; i += blockDim.x)
    tile[i] = i < count ? m.list[begin + i] : kNoKey;
  __syncthreads();
  for (uint32_t run = 2; run <= size; run *= 2) {
    for (uint32_t gap = run / 2; gap > 0; gap /= 2) {
      ROLLED for (uint32_t pair = threadIdx.x; pair < size / 2; pair += blockDim.x) {
        const uint32_t i = 2 * pair - (pair & (gap - 1));
        const uint64_t a = tile[i], b = tile[i + gap];
        if ((a > b) == ((i & run) == 0)) tile[i] = b, tile[i + gap] = a;
      }
      __syncthreads();
    }
  }
  ROLLED for (uint32_t i = threadIdx.x; i < count; i += blockDim.x) m.list[begin + i] = tile[i];
}

INLINE void find_step(const Matching& m, int s) {
  const Side& side = m.sides[s];
  if (side.slots == nullptr) return;
  const uint32_t length = list_length(m);
  bool has_duplicates = false;
  EACH(entry, side.count) {
    const uint64_t key = checked_key(m, s, entry);
    uint32_t slot = (uint32_t)key;
    if (m.list != nullptr && key != kNoKey) {
      slot = count_below(m.list, length, key);
      if (slot == length || m.list[slot] != key) slot = kNoSlot;
    }
    side.slots[entry] = slot;
    if (slot != kNoSlot) has_duplicates |= set_bits(side.marks + slot / 32, 1u << slot % 32);
  }
  if (has_duplicates) set_bits(&m.outcome->flags, kHasDuplicates << s);
}

// One block for each chunk.
INLINE void rank_step(const Matching& m) {
  const int64_t begin = blockIdx.x * m.chunk_words;
  const int64_t end = min(begin + m.chunk_words, (m.slot_count + 31) / 32);
  uint32_t carried = 0;
  ROLLED for (int64_t first = begin; first < end; first += blockDim.x) {
    const int64_t at = first + threadIdx.x, left = m.slot_count - 32 * at;
    uint32_t word = at >= end ? 0 : left < 32 ? (1u << left) - 1 : ~0u;
    for (int s = 0; s < 2; ++s) {
      if (at < end && m.sides[s].marks != nullptr) word &= m.sides[s].marks[at];
    }
    uint32_t total;
    const uint32_t rank = carried + sum_before(__popc(word), total);
    if (at < end) m.shared[at] = word, m.ranks[at] = rank;
    carried += total;
  }
  if (threadIdx.x == 0) {
    m.totals[blockIdx.x] = carried;
    atomicAdd(&m.outcome->count, carried);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
hash_keys(const IN_PLACE Matching m) {
  const Side& side = m.sides[1 - m.listed];
  EACH(entry, side.count) {
    const uint64_t bit = hash_of(m, key_of(m, side, entry));
    set_bits(m.filter + bit / 32, 1u << bit % 32);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
list_keys(const IN_PLACE Matching m) {
  list_step(m);
}

extern "C" __global__ void __launch_bounds__(kMostThreads)
sort_tiles(const IN_PLACE Matching m) {
  sort_step(m);
}

// Each key finds its own place by a search in the neighbouring run. Ties go to the earlier run.
extern "C" __global__ void __launch_bounds__(kThreads)
merge_runs(const IN_PLACE Matching m) {
  const int64_t length = list_length(m);
  EACH(i, length) {
    const uint64_t key = m.list[i];
    const int64_t own = i & -m.run, other = own ^ m.run;
    const int64_t others = max((int64_t)0, min(m.run, length - other));
    const uint32_t before = count_below(m.list + other, (uint32_t)others, key + (other < own));
    m.merged[min(own, other) + i - own + before] = key;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
find_slots(const IN_PLACE Matching m) {
  find_step(m, 0);
  find_step(m, 1);
}

extern "C" __global__ void __launch_bounds__(kThreads)
rank_slots(const IN_PLACE Matching m) {
  rank_step(m);
}

extern "C" __global__ void __launch_bounds__(kMostThreads)
match_in_one_block(const IN_PLACE Matching m) {
  EACH(word, m.zeroed_words) ((uint32_t*)m.outcome)[word] = 0;
  __syncthreads();
  if (m.list != nullptr) {
    list_step(m);
    __syncthreads();
    if (!m.sides[m.listed].is_coalesced) sort_step(m);
    __syncthreads();
  }
  find_step(m, 0);
  find_step(m, 1);
  __syncthreads();
  rank_step(m);
}
)cuda";

constexpr std::string_view kPlacing = R"cuda(
// The slot's entry of the result, or `m.rows` if it has none.
INLINE int64_t rank_of(const Matching& m, const uint32_t* before_chunk, uint32_t slot) {
  if (slot == kNoSlot) return m.rows;
  const uint32_t at = slot / 32, word = m.shared[at], bit = 1u << slot % 32;
  if ((word & bit) == 0) return m.rows;
  return before_chunk[at / (uint32_t)m.chunk_words] + m.ranks[at] + __popc(word & (bit - 1));
}

INLINE void place_side(const Matching& m, const uint32_t* before_chunk, const Side& side) {
  if (side.bins == nullptr && side.offsets == nullptr) return;
  EACH(entry, side.count) {
    const uint32_t slot = side.slots != nullptr ? side.slots[entry] : (uint32_t)entry;
    const int64_t rank = rank_of(m, before_chunk, slot);
    if (side.bins != nullptr) side.bins[entry] = (int32_t)rank;
    else if (rank < m.rows) side.offsets[rank] = (uint32_t)entry % (uint32_t)side.period * side.row_stride;
  }
  if (side.bins != nullptr) EACH(i, side.bin_rows - side.count) side.bins[side.count + i] = (int32_t)m.rows;
  else EACH(i, m.rows - m.count) side.offsets[m.count + i] = 0;
}

extern "C" __global__ void __launch_bounds__(kThreads)
place_entries(const IN_PLACE Matching m) {
  __shared__ uint32_t before_chunk[kThreads];
  uint32_t total;
  before_chunk[threadIdx.x] = sum_before(threadIdx.x < m.chunks ? m.totals[threadIdx.x] : 0, total);
  __syncthreads();
  place_side(m, before_chunk, m.sides[0]);
  place_side(m, before_chunk, m.sides[1]);
  if (m.result == nullptr) return;

  EACH(slot, m.slot_count) {
    const int64_t rank = rank_of(m, before_chunk, (uint32_t)slot);
    if (rank == m.rows) continue;
    uint64_t key = m.list != nullptr ? m.list[slot] : slot;
    int64_t offset = 0;
    ROLLED for (int d = (int)m.dims - 1; d >= 0; --d) {
      const uint64_t outer = d > 0 ? key / m.sizes[d] : 0;
      const int64_t index = key - outer * m.sizes[d];
      m.result[d * m.count + rank] = index;
      offset += index * m.dense_strides[d];
      key = outer;
    }
    if (m.dense_offsets != nullptr) m.dense_offsets[rank] = offset;
  }
  if (m.dense_offsets != nullptr) EACH(i, m.rows - m.count) m.dense_offsets[m.count + i] = 0;
}

extern "C" __global__ void __launch_bounds__(kThreads)
widen_indices(const IN_PLACE Widening w) {
  const int64_t total = w.count * w.copies;
  EACH(entry, total) {
    int64_t copy = entry / w.count;
    ROLLED for (int d = (int)w.dims - 1; d >= 0; --d) {
      const bool is_kept = d >= w.added && w.repeats[d] == 1;
      w.to[d * total + entry] =
          is_kept ? w.from[(d - w.added) * w.count + entry % w.count] : copy % w.repeats[d];
      copy /= w.repeats[d];
    }
  }
}

template <class Unit>
INLINE void spread_units(const Spreading& s) {
  const int64_t width = s.block_bytes / sizeof(Unit);
  EACH(i, s.count * width) {
    const int64_t bin = s.bins[i / width];
    ((Unit*)s.to)[i] = bin < s.block_count ? ((const Unit*)s.blocks)[bin * width + i % width] : 0;
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
spread_blocks(const IN_PLACE Spreading s) {
  if ((s.block_bytes | (int64_t)s.to) % 4 == 0) spread_units<uint32_t>(s);
  else spread_units<unsigned char>(s);
}
)cuda";

}  // namespace

std::string index_source() {
  std::string source;
  for (const std::string_view part : {kTypes, kArgumentsSource, kBasics, kMatching, kPlacing})
    source += part;
  return source;
}

const cuda::Program& index_program() {
  static const auto* const program = new cuda::Program(index_source());
  return *program;
}

cuda::LaunchShape shape_for(int64_t items, const cuda::StreamQueue& queue) {
  const cuda::Properties& properties = queue.device().properties();
  const int resident =
      properties.multiprocessors * properties.threads_per_multiprocessor / kThreads;
  return {static_cast<int>(std::clamp<int64_t>(ceil_div(items, kThreads), 1, resident)), kThreads};
}

}  // namespace spotweld::sparse::gpu
