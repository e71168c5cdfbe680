#include "spotweld/sparse/cpu/indices/merge.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "spotweld/sparse/cpu/tasks.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spotweld/sparse/cpu/indices/merge.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spotweld::sparse::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kMostLanes = 8;

/// For each mask, the lanes that it has, in order.
alignas(64) constexpr auto kLanesOf = [] {
  std::array<std::array<Entry, kMostLanes>, 1 << kMostLanes> table{};
  for (size_t mask = 0; mask < table.size(); ++mask) {
    size_t count = 0;
    for (Entry lane = 0; lane < kMostLanes; ++lane) {
      if ((mask >> lane & 1) != 0) table[mask][count++] = lane;
    }
  }
  return table;
}();

/// A bit for each of the keys at `these` that is among the keys at `those`.
template <typename Tag, typename Key>
HWY_INLINE uint8_t among(Tag tag, const Key* these, const Key* those) {
  const auto keys = hn::LoadU(tag, these);
  auto found = hn::Eq(keys, hn::Set(tag, those[0]));
  for (size_t lane = 1; lane < hn::Lanes(tag); ++lane)
    found = hn::Or(found, hn::Eq(keys, hn::Set(tag, those[lane])));
  std::array<uint8_t, 8> bits{};
  hn::StoreMaskBits(tag, found, bits.data());
  return bits[0];
}

/// Writes a whole vector, however few lanes the mask has.
template <typename Tag>
HWY_INLINE void append(Tag /*keys*/, uint8_t mask, int64_t first, Entry* places) {
  const hn::Rebind<Entry, Tag> tag;
  const auto lanes = hn::LoadU(tag, kLanesOf[mask].data());
  hn::StoreU(hn::Add(lanes, hn::Set(tag, static_cast<Entry>(first))), tag, places);
}

/// Matches two vectors by comparing all pairs.
template <typename Key>
struct AllPairs {
  using Tag = hn::CappedTag<Key, kMostLanes>;

  HWY_INLINE bool compare(const Key* a, const Key* b) {
    a_mask = among(Tag(), a, b);
    return a_mask != 0;
  }

  /// Writes where the matches are, and counts them.
  HWY_INLINE int report(const Key* a, int64_t i, const Key* b, int64_t j, Entry* a_places,
                        Entry* b_places) const {
    const uint8_t b_mask = among(Tag(), b + j, a + i);
    append(Tag(), a_mask, i, a_places);
    append(Tag(), b_mask, j, b_places);
    return std::popcount(a_mask);
  }

  uint8_t a_mask;
};

template <typename Key>
struct Matcher : AllPairs<Key> {};

#if HWY_TARGET == HWY_AVX3
/// With 16 lanes, a binary search inside the register takes fewer steps.
template <>
struct Matcher<uint32_t> {
  using Tag = hn::FixedTag<uint32_t, 16>;

  HWY_INLINE bool compare(const uint32_t* a, const uint32_t* b) {
    const auto keys = hn::LoadU(Tag(), a);
    const auto sorted = hn::LoadU(Tag(), b);
    b_lanes = hn::Zero(Tag());
    for (uint32_t half = 8; half > 0; half /= 2) {
      const auto last = hn::IndicesFromVec(Tag(), hn::Or(b_lanes, hn::Set(Tag(), half - 1)));
      b_lanes = hn::IfThenElse(hn::Lt(hn::TableLookupLanes(sorted, last), keys),
                               hn::Or(b_lanes, hn::Set(Tag(), half)), b_lanes);
    }
    mask = hn::Eq(hn::TableLookupLanes(sorted, hn::IndicesFromVec(Tag(), b_lanes)), keys);
    return !hn::AllFalse(Tag(), mask);
  }

  HWY_INLINE int report(const uint32_t* /*a*/, int64_t i, const uint32_t* /*b*/, int64_t j,
                        Entry* a_places, Entry* b_places) const {
    const auto in_a = hn::Add(hn::Iota(Tag(), 0), hn::Set(Tag(), static_cast<Entry>(i)));
    const auto in_b = hn::Add(b_lanes, hn::Set(Tag(), static_cast<Entry>(j)));
    hn::StoreU(hn::Compress(in_a, mask), Tag(), a_places);
    hn::StoreU(hn::Compress(in_b, mask), Tag(), b_places);
    return static_cast<int>(hn::CountTrue(Tag(), mask));
  }

  hn::Vec<Tag> b_lanes;
  hn::Mask<Tag> mask;
};
#endif

/// Two vectors that were compared.
template <typename Key>
struct Comparison {
  Matcher<Key> matcher;
  int64_t i;
  int64_t j;
};

/// Merges a[i, a_end) with b[j, b_end), and counts the matches.
template <typename Key>
int64_t merge_range(const Key* a, int64_t i, int64_t a_end, const Key* b, int64_t j, int64_t b_end,
                    Entry* a_places, Entry* b_places) {
  const typename Matcher<Key>::Tag tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  int64_t count = 0;
  while (i + lanes <= a_end && j + lanes <= b_end) {
    // Neither loop has a branch on the keys, which could not be predicted.
    std::array<Comparison<Key>, 64> steps;
    uint64_t hits = 0;
    for (size_t at = 0; at < steps.size() && i + lanes <= a_end && j + lanes <= b_end; ++at) {
      const Key a_last = a[i + lanes - 1];
      const Key b_last = b[j + lanes - 1];
      hits |= uint64_t{steps[at].matcher.compare(a + i, b + j)} << at;
      steps[at].i = i;
      steps[at].j = j;
      i += lanes & -static_cast<int64_t>(a_last <= b_last);
      j += lanes & -static_cast<int64_t>(b_last <= a_last);
    }
    for (; hits != 0; hits &= hits - 1) {
      const Comparison<Key>& step = steps[static_cast<size_t>(std::countr_zero(hits))];
      count += step.matcher.report(a, step.i, b, step.j, a_places + count, b_places + count);
    }
  }
  // One list has less than a vector left, and the other may have any number.
  if (a_end - i > b_end - j) {
    std::swap(a, b);
    std::swap(i, j);
    std::swap(a_end, b_end);
    std::swap(a_places, b_places);
  }
  for (; i < a_end; ++i) {
    j = std::lower_bound(b + j, b + b_end, a[i]) - b;
    if (j == b_end || b[j] != a[i]) continue;
    a_places[count] = static_cast<Entry>(i);
    b_places[count++] = static_cast<Entry>(j);
  }
  return count;
}

}  // namespace spotweld::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "spotweld/sparse/cpu/indices/dispatch.h"

namespace spotweld::sparse {

template <typename Key>
Common merge(const std::array<Keys<Key>, 2>& sides, Workspace& workspace, Threads& threads) {
  constexpr int64_t kSlack = 16;  // Between tasks' outputs, for whole vectors.
  const bool is_swapped = sides[0].count < sides[1].count;
  const Keys<Key>& longer = sides[is_swapped ? 1 : 0];
  const Keys<Key>& shorter = sides[is_swapped ? 0 : 1];
  const int tasks = tasks_for(longer.count, threads);
  auto* in_longer = workspace.take<Entry>(shorter.count + kSlack * tasks);
  auto* in_shorter = workspace.take<Entry>(shorter.count + kSlack * tasks);

  // A task has an even share of the longer list, and what the shorter has between the same keys.
  const auto begin_of = [&](int task) -> int64_t {
    if (task == 0 || task == tasks) return task == 0 ? 0 : shorter.count;
    const Key first = longer.keys[share_begin(longer.count, task, tasks)];
    return std::lower_bound(shorter.keys, shorter.keys + shorter.count, first) - shorter.keys;
  };
  const auto merge_range = SPOTWELD_BEST(merge_range<Key>);
  Dims counts(static_cast<size_t>(tasks));
  run_tasks(tasks, threads, [&](int task) {
    const int64_t begin = begin_of(task);
    const int64_t at = begin + kSlack * task;
    counts[task] = merge_range(longer.keys, share_begin(longer.count, task, tasks),
                               share_begin(longer.count, task + 1, tasks), shorter.keys, begin,
                               begin_of(task + 1), in_longer + at, in_shorter + at);
  });

  int64_t count = counts[0];
  for (int task = 1; task < tasks; count += counts[task++]) {
    const int64_t at = begin_of(task) + kSlack * task;
    for (Entry* places : {in_longer, in_shorter})
      std::memmove(places + count, places + at, static_cast<size_t>(counts[task]) * sizeof(Entry));
  }
  if (is_swapped) return {{in_shorter, in_longer}, count};
  return {{in_longer, in_shorter}, count};
}

template Common merge(const std::array<Keys<uint32_t>, 2>&, Workspace&, Threads&);
template Common merge(const std::array<Keys<uint64_t>, 2>&, Workspace&, Threads&);

}  // namespace spotweld::sparse
#endif
