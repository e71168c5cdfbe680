#pragma once
#include <cstdint>

#include "spotweld/platform/threads.h"
#include "spotweld/sparse/cpu/indices/keys.h"
#include "spotweld/sparse/cpu/workspace.h"

namespace spotweld::sparse {

/// A set of keys, in a workspace. If it is exact, key k has bit k. Otherwise it is a Bloom filter,
/// in which a key has two bits of one word.
struct Bitmap {
  uint32_t* words = nullptr;
  int64_t pair_count = 0;  ///< Of words.
  int hash_shift = 0;      ///< What leaves a word's number of a hash, or 0 if the set is exact.
};

Bitmap exact_bitmap(const Keys<uint32_t>& keys, int64_t space, Workspace& workspace,
                    Threads& threads);

/// Lets through about one in a hundred of the keys that it was not given.
template <typename Key>
Bitmap hashed_bitmap(const Keys<Key>& keys, Workspace& workspace, Threads& threads);

/// Drops the keys that the bitmap lacks, from a list that has lost none yet. The rest keep their
/// order.
template <typename Key>
void keep_marked(Keys<Key>& keys, const Bitmap& bitmap, Workspace& workspace, Threads& threads);

/// An exact set that knows each key's rank among its keys.
struct RankedBitmap {
  Bitmap bitmap;
  const Entry* ranks;  ///< Of the first key in each pair of words.
  int64_t count;
};

/// Overwrites `a`, unless it is `b`.
RankedBitmap intersect(Bitmap a, const Bitmap& b, Workspace& workspace);

/// The set's keys, in order.
const uint32_t* list_keys(const RankedBitmap& set, Workspace& workspace, Threads& threads);

/// Writes the rank of each key, which the set must have. `ranks` may be `keys`.
void rank_keys(const uint32_t* keys, int64_t count, const RankedBitmap& set, Entry* ranks,
               Threads& threads);

}  // namespace spotweld::sparse
