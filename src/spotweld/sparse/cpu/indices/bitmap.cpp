#include "spotweld/sparse/cpu/indices/bitmap.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>

#include "spotweld/sparse/cpu/tasks.h"

// Highway compiles this file once for each instruction set. The scalar loops gain too, from the
// instructions that count and shift bits.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spotweld/sparse/cpu/indices/bitmap.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spotweld::sparse::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

static_assert(std::endian::native == std::endian::little, "pairs of words are read as one");

constexpr int64_t kWindow = 256;

inline uint64_t pair_at(const uint32_t* words, int64_t at) {
  uint64_t pair = 0;
  std::memcpy(&pair, words + 2 * at, sizeof(pair));
  return pair;
}

inline void set_pair(uint32_t* words, int64_t at, uint64_t pair) {
  std::memcpy(words + 2 * at, &pair, sizeof(pair));
}

template <typename Tag, typename Mask>
HWY_INLINE uint64_t bits_of(Tag tag, Mask mask) {
  uint64_t bits = 0;
  hn::StoreMaskBits(tag, mask, reinterpret_cast<uint8_t*>(&bits));
  return bits;
}

using Tag = hn::CappedTag<uint32_t, 16>;
using Vector = hn::Vec<Tag>;

/// A vector of keys, folded to 32 bits.
template <typename Key>
HWY_INLINE Vector load_folded(const Key* keys) {
  if constexpr (sizeof(Key) == 4) {
    return hn::LoadU(Tag(), keys);
  } else {
#if HWY_TARGET == HWY_SCALAR
    const Vector low = hn::Set(Tag(), static_cast<uint32_t>(*keys));
    const Vector high = hn::Set(Tag(), static_cast<uint32_t>(*keys >> 32));
#else
    const hn::Repartition<Key, Tag> wide;
    const Vector first = hn::BitCast(Tag(), hn::LoadU(wide, keys));
    const Vector second = hn::BitCast(Tag(), hn::LoadU(wide, keys + hn::Lanes(wide)));
    const Vector low = hn::ConcatEven(Tag(), second, first);
    const Vector high = hn::ConcatOdd(Tag(), second, first);
#endif
    return hn::Add(low, hn::Mul(high, hn::Set(Tag(), 0xC2B2AE3D)));
  }
}

/// Finds the word and the bits that stand for each key.
HWY_INLINE void probe(Vector keys, int hash_shift, Vector& words, Vector& bits) {
  const Vector one = hn::Set(Tag(), 1);
  const Vector last = hn::Set(Tag(), 31);
  if (hash_shift == 0) {
    words = hn::ShiftRight<5>(keys);
    bits = hn::Shl(one, hn::And(keys, last));
    return;
  }
  const Vector hash = hn::Mul(keys, hn::Set(Tag(), 0x85EBCA77));
  words = hn::ShiftRightSame(hn::Mul(keys, hn::Set(Tag(), 0x9E3779B1)), hash_shift);
  bits = hn::Or(hn::Shl(one, hn::ShiftRight<27>(hash)),
                hn::Shl(one, hn::And(hn::ShiftRight<22>(hash), last)));
}

/// `count` keys from `keys` on, in a window that whole vectors can be read from.
template <typename Key>
HWY_INLINE const Key* padded(const Key* keys, int64_t count, std::array<Key, kWindow>& buffer) {
  if (count % 16 == 0) return keys;
  std::fill_n(buffer.begin() + count / 16 * 16, 16, 0);
  std::copy_n(keys, count, buffer.begin());
  return buffer.data();
}

/// Calls `body(i, keys[i])`. Loading a batch first keeps the loads from waiting for the stores.
template <typename Body>
HWY_INLINE void in_batches(const uint32_t* keys, int64_t count, Body body) {
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const std::array pairs{pair_at(keys + i, 0), pair_at(keys + i, 1), pair_at(keys + i, 2),
                           pair_at(keys + i, 3)};
    for (size_t p = 0; p < pairs.size(); ++p) {
      body(i + 2 * static_cast<int64_t>(p), static_cast<uint32_t>(pairs[p]));
      body(i + 2 * static_cast<int64_t>(p) + 1, static_cast<uint32_t>(pairs[p] >> 32));
    }
  }
  for (; i < count; ++i) body(i, keys[i]);
}

template <typename Key>
void mark_bits(const Key* keys, int64_t count, Bitmap bitmap) {
  std::fill_n(bitmap.words, 2 * bitmap.pair_count, 0);
  const auto lanes = static_cast<int64_t>(hn::Lanes(Tag()));
  std::array<Key, kWindow> buffer;
  alignas(64) std::array<uint32_t, kWindow> all_words;
  alignas(64) std::array<uint32_t, kWindow> all_bits;
  for (int64_t at = 0; at < count; at += kWindow) {
    const int64_t size = std::min(kWindow, count - at);
    const Key* window = padded(keys + at, size, buffer);
    for (int64_t i = 0; i < size; i += lanes) {
      Vector words;
      Vector bits;
      probe(load_folded(window + i), bitmap.hash_shift, words, bits);
      hn::Store(words, Tag(), all_words.data() + i);
      hn::Store(bits, Tag(), all_bits.data() + i);
    }
    in_batches(all_words.data(), size,
               [&](int64_t i, uint32_t word) { bitmap.words[word] |= all_bits[i]; });
  }
}

/// Where keys crowd, setting a bit would wait for the last write to its word. Bytes need no read.
void mark_through_bytes(const uint32_t* keys, int64_t count, Bitmap bitmap, uint8_t* bytes) {
  std::fill_n(bytes, bitmap.pair_count * 64, 0);
  in_batches(keys, count, [bytes](int64_t /*i*/, uint32_t key) { bytes[key] = 1; });
  const hn::CappedTag<uint8_t, 64> tag;
  for (int64_t at = 0; at < bitmap.pair_count; ++at) {
    uint64_t pair = 0;
    for (size_t lane = 0; lane < 64; lane += hn::Lanes(tag))
      pair |= bits_of(tag, hn::Eq(hn::LoadU(tag, bytes + at * 64 + lane), hn::Set(tag, 1))) << lane;
    set_pair(bitmap.words, at, pair);
  }
}

/// Moves the marked keys of [begin, end) to its front, and counts them.
template <typename Key>
int64_t keep_range(Key* keys, Entry* entries, int64_t begin, int64_t end, Bitmap bitmap) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(Tag()));
  std::array<Key, kWindow> buffer;
  int64_t kept = begin;
  for (int64_t at = begin; at < end; at += kWindow) {
    const int64_t size = std::min(kWindow, end - at);
    const Key* window = padded(keys + at, size, buffer);
    std::array<uint64_t, kWindow / 64> found;
    for (int64_t first = 0; first < size; first += 64) {
      uint64_t marked = 0;
      for (int64_t i = first; i < std::min(first + 64, size); i += lanes) {
        Vector words;
        Vector bits;
        probe(load_folded(window + i), bitmap.hash_shift, words, bits);
        const Vector stored =
            hn::GatherIndex(Tag(), bitmap.words, hn::BitCast(hn::RebindToSigned<Tag>(), words));
        marked |= bits_of(Tag(), hn::Eq(hn::And(stored, bits), bits)) << (i - first);
      }
      found[first / 64] = marked;
    }
    if (size % 64 != 0) found[size / 64] &= (uint64_t{1} << size % 64) - 1;
    for (int64_t first = 0; first < size; first += 64) {
      for (uint64_t left = found[first / 64]; left != 0; left &= left - 1) {
        const int64_t i = at + first + std::countr_zero(left);
        keys[kept] = keys[i];
        entries[kept++] = static_cast<Entry>(i);
      }
    }
  }
  return kept - begin;
}

int64_t intersect_words(uint32_t* a, const uint32_t* b, int64_t pair_count, Entry* ranks) {
  if (a != b) {
    for (int64_t w = 0; w < 2 * pair_count; ++w) a[w] &= b[w];
  }
  int64_t rank = 0;
  for (int64_t at = 0; at < pair_count; ++at) {
    ranks[at] = static_cast<Entry>(rank);
    rank += std::popcount(pair_at(a, at));
  }
  return rank;
}

void list_range(RankedBitmap set, int64_t begin, int64_t end, uint32_t* keys) {
  const int64_t last = end < set.bitmap.pair_count ? set.ranks[end] : set.count;
  for (int64_t at = begin; at < end; ++at) {
    uint64_t pair = pair_at(set.bitmap.words, at);
    int64_t next = set.ranks[at];
    // Writing a few whether or not they are there spares a branch that could not be predicted.
    if (next + 2 <= last) {
      for (int always = 0; always < 2; ++always, pair &= pair - 1)
        keys[next++] = static_cast<uint32_t>(at * 64 + std::countr_zero(pair));
    }
    for (; pair != 0; pair &= pair - 1)
      keys[next++] = static_cast<uint32_t>(at * 64 + std::countr_zero(pair));
  }
}

void rank_range(RankedBitmap set, const uint32_t* keys, int64_t count, Entry* ranks) {
  in_batches(keys, count, [&](int64_t i, uint32_t key) {
    const uint64_t below = pair_at(set.bitmap.words, key / 64) & ((uint64_t{1} << key % 64) - 1);
    ranks[i] = set.ranks[key / 64] + static_cast<Entry>(std::popcount(below));
  });
}

}  // namespace spotweld::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "spotweld/sparse/cpu/indices/dispatch.h"

namespace spotweld::sparse {

namespace {

/// Calls `mark(keys, count, bitmap)`. Each task fills a bitmap of its own, and they are joined.
template <typename Key, typename Mark>
Bitmap mark_in_tasks(const Keys<Key>& keys, Bitmap bitmap, Workspace& workspace, Threads& threads,
                     const Mark& mark) {
  constexpr int64_t kJoinedWordsPerKey = 2;  // At most, so that joining costs less than it spares.
  const int64_t words = round_up(2 * bitmap.pair_count, 16);
  const auto tasks = static_cast<int>(std::min<int64_t>(
      tasks_for(keys.count, threads), 1 + kJoinedWordsPerKey * keys.count / (words + 1)));
  bitmap.words = workspace.take<uint32_t>(words * tasks);
  run_tasks(tasks, threads, [&](int task) {
    const int64_t begin = share_begin(keys.count, task, tasks);
    mark(keys.keys + begin, share_begin(keys.count, task + 1, tasks) - begin,
         Bitmap{bitmap.words + words * task, bitmap.pair_count, bitmap.hash_shift});
  });
  for (int task = 1; task < tasks; ++task) {
    std::transform(bitmap.words, bitmap.words + 2 * bitmap.pair_count, bitmap.words + words * task,
                   bitmap.words, std::bit_or());
  }
  return bitmap;
}

}  // namespace

Bitmap exact_bitmap(const Keys<uint32_t>& keys, int64_t space, Workspace& workspace,
                    Threads& threads) {
  constexpr int64_t kCrowded = 8;  // Keys in the space for each that is given.
  constexpr int64_t kBytesInCache = 32 << 10;
  const bool is_crowded =
      space <= kCrowded * keys.count && (keys.is_coalesced || space <= kBytesInCache);
  return mark_in_tasks(keys, {.pair_count = ceil_div(space, 64)}, workspace,
                       is_crowded && space > kBytesInCache ? one_thread() : threads,
                       [&](const uint32_t* own, int64_t count, Bitmap bitmap) {
                         if (!is_crowded)
                           return SPOTWELD_BEST(mark_bits<uint32_t>)(own, count, bitmap);
                         auto* bytes = workspace.take<uint8_t>(bitmap.pair_count * 64);
                         SPOTWELD_BEST(mark_through_bytes)(own, count, bitmap, bytes);
                       });
}

template <typename Key>
Bitmap hashed_bitmap(const Keys<Key>& keys, Workspace& workspace, Threads& threads) {
  // From 16 to 32 bits for each key.
  const auto word_bits =
      static_cast<int>(std::bit_width(static_cast<uint64_t>(keys.count) / 2 | 15));
  return mark_in_tasks(keys,
                       {.pair_count = int64_t{1} << (word_bits - 1), .hash_shift = 32 - word_bits},
                       workspace, threads, SPOTWELD_BEST(mark_bits<Key>));
}

template <typename Key>
void keep_marked(Keys<Key>& keys, const Bitmap& bitmap, Workspace& workspace, Threads& threads) {
  keys.entries = workspace.take<Entry>(keys.count);
  const auto keep_range = SPOTWELD_BEST(keep_range<Key>);
  const int tasks = tasks_for(keys.count, threads);
  const auto begin_of = [&](int task) { return share_begin(keys.count, task, tasks); };
  Dims counts(static_cast<size_t>(tasks));
  run_tasks(tasks, threads, [&](int task) {
    counts[task] = keep_range(keys.keys, keys.entries, begin_of(task), begin_of(task + 1), bitmap);
  });

  int64_t count = counts[0];
  for (int task = 1; task < tasks; count += counts[task++]) {
    const auto kept = static_cast<size_t>(counts[task]);
    std::memmove(keys.keys + count, keys.keys + begin_of(task), kept * sizeof(Key));
    std::memmove(keys.entries + count, keys.entries + begin_of(task), kept * sizeof(Entry));
  }
  keys.count = count;
}

RankedBitmap intersect(Bitmap a, const Bitmap& b, Workspace& workspace) {
  auto* ranks = workspace.take<Entry>(a.pair_count);
  return {a, ranks, SPOTWELD_BEST(intersect_words)(a.words, b.words, a.pair_count, ranks)};
}

const uint32_t* list_keys(const RankedBitmap& set, Workspace& workspace, Threads& threads) {
  auto* keys = workspace.take<uint32_t>(set.count);
  const int64_t pairs = set.bitmap.pair_count;
  const int tasks = tasks_for(set.count + pairs / 2, threads);
  run_tasks(tasks, threads, [&](int task) {
    const auto list_range = SPOTWELD_BEST(list_range);
    list_range(set, share_begin(pairs, task, tasks), share_begin(pairs, task + 1, tasks), keys);
  });
  return keys;
}

void rank_keys(const uint32_t* keys, int64_t count, const RankedBitmap& set, Entry* ranks,
               Threads& threads) {
  run_shares(count, threads, [&](int64_t begin, int64_t end) {
    SPOTWELD_BEST(rank_range)(set, keys + begin, end - begin, ranks + begin);
  });
}

template Bitmap hashed_bitmap(const Keys<uint32_t>&, Workspace&, Threads&);
template Bitmap hashed_bitmap(const Keys<uint64_t>&, Workspace&, Threads&);
template void keep_marked(Keys<uint32_t>&, const Bitmap&, Workspace&, Threads&);
template void keep_marked(Keys<uint64_t>&, const Bitmap&, Workspace&, Threads&);

}  // namespace spotweld::sparse
#endif
