// The arguments of the index kernels. The host and the GPU compile the same text.
#pragma once
#include <cstdint>
#include <string_view>

#define SPOTWELD_ON_BOTH_SIDES(...) \
  __VA_ARGS__                       \
  constexpr std::string_view kArgumentsSource = #__VA_ARGS__;

namespace spotweld::sparse::gpu {

// clang-format off
SPOTWELD_ON_BOTH_SIDES(

constexpr int kMostDims = 64;
constexpr int kThreads = 256;
constexpr int kMostThreads = 1024;
/// The keys that one block sorts in shared memory.
constexpr int kSortedTile = 4096;

/// Bits of Outcome::flags, for the left operand. The right one's are the next higher.
constexpr uint32_t kIsFaulty = 1;
constexpr uint32_t kHasDuplicates = 4;

/// What the host reads back.
struct Outcome {
  uint32_t count;
  uint32_t flags;
  uint32_t sieved;  ///< How many keys passed the filter.
};

struct Side {
  const int64_t* indices;
  int64_t dim_stride;
  int64_t entry_stride;
  int64_t count;
  bool is_coalesced;
  /// Each entry's slot, and a bit for each slot that has an entry. Both are null if this side is
  /// the list itself, or if there is no such side.
  uint32_t* slots;
  uint32_t* marks;

  /// What `place_entries` writes, if they are not null. See Routing.
  int32_t* bins;
  int64_t bin_rows;
  int64_t* offsets;
  int64_t period;
  int64_t row_stride;
};

/// A key is an index's position in row-major order. A slot is a key's first place in `list`, or the
/// key itself if there is no list. The result has the slots that both sides mark.
struct Matching {
  Side sides[2];
  int64_t dims;
  int64_t sizes[kMostDims];

  int64_t slot_count;
  uint64_t* list;
  int64_t listed;    ///< The side that it is made from.
  uint32_t* filter;  ///< Null, or hashes of the other side's keys.
  int64_t filter_shift;
  uint64_t* merged;  ///< Takes the list, with sorted runs twice as long as `run`.
  int64_t run;

  /// A slot's rank is the sum of the totals of earlier chunks, its word's rank within the chunk,
  /// and the shared slots before it in the word.
  uint32_t* shared;
  uint32_t* ranks;
  uint32_t* totals;
  int64_t chunks;
  int64_t chunk_words;

  Outcome* outcome;  ///< Begins the words that start as zeros.
  int64_t zeroed_words;

  int64_t* result;
  int64_t count;
  int64_t rows;
  int64_t* dense_offsets;
  int64_t dense_strides[kMostDims];
};

/// Copies `count` indices along the dimensions that broadcasting adds or widens.
struct Widening {
  const int64_t* from;
  int64_t* to;
  int64_t count;
  int64_t copies;
  int64_t added;
  int64_t dims;
  int64_t repeats[kMostDims];
};

/// to[i] = blocks[bins[i]], or zeros where that is not below `block_count`.
struct Spreading {
  const void* blocks;
  const int32_t* bins;
  void* to;
  int64_t count;
  int64_t block_count;
  int64_t block_bytes;
};

)
// clang-format on

}  // namespace spotweld::sparse::gpu

#undef SPOTWELD_ON_BOTH_SIDES
