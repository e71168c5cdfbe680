#include "spotweld/sparse/cpu/indices/sort.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <limits>
#include <utility>

#include "spotweld/sparse/cpu/tasks.h"

namespace spotweld::sparse {
namespace {

constexpr int64_t kFew = 24;  // Sorted by insertion.
constexpr int kMostInnerBits = 12;
constexpr int kMostOuterBits = 10;       // More streams than this would thrash the cache.
constexpr int64_t kItemsInCache = 2048;  // What the outer digit aims to leave in a bucket.

template <typename Key>
struct Item {
  Key key;
  Entry entry;
};

/// The top bits of a key's distance from the least one.
template <typename Key>
struct Digit {
  template <typename KeyAt>
  Digit(int64_t count, int bits, const KeyAt& key_at) {
    Key greatest = 0;
    for (int64_t i = 0; i < count; ++i) {
      least = std::min(least, key_at(i));
      greatest = std::max(greatest, key_at(i));
    }
    shift = std::max(static_cast<int>(std::bit_width(greatest - least)) - bits, 0);
    values = (*this)(greatest) + 1;
  }

  size_t operator()(Key key) const { return static_cast<size_t>(uint64_t{key - least} >> shift); }

  Key least = std::numeric_limits<Key>::max();
  int shift = 0;
  size_t values = 0;
};

int bits_for(int64_t count) {
  return static_cast<int>(std::bit_width(static_cast<uint64_t>(count)));
}

/// `from` may be `to`.
template <typename Key>
void insert_all(const Item<Key>* from, Item<Key>* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const Item<Key> item = from[i];
    int64_t at = i;
    for (; at > 0 && to[at - 1].key > item.key; --at) to[at] = to[at - 1];
    to[at] = item;
  }
}

/// With more buckets than items, most are in order after one pass, and insertion mends the rest.
template <typename Key>
void sort_in_cache(Item<Key>* items, Item<Key>* spare, int64_t count) {
  if (count <= kFew) return insert_all(items, items, count);
  const Digit<Key> digit(count, std::min(bits_for(count) + 1, kMostInnerBits),
                         [&](int64_t i) { return items[i].key; });
  if (digit.values == 1) return;

  std::array<Entry, size_t{1} << kMostInnerBits> ends;
  std::fill_n(ends.begin(), digit.values, 0);
  for (int64_t i = 0; i < count; ++i) ++ends[digit(items[i].key)];
  Entry total = 0;
  Entry largest = 0;
  for (size_t bucket = 0; bucket < digit.values; ++bucket) {
    largest = std::max(largest, ends[bucket]);
    total += std::exchange(ends[bucket], total);
  }
  for (int64_t i = 0; i < count; ++i) spare[ends[digit(items[i].key)]++] = items[i];

  if (largest > kFew && digit.shift > 0) {
    for (size_t bucket = 0, begin = 0; bucket < digit.values; begin = ends[bucket++]) {
      const auto size = static_cast<int64_t>(ends[bucket] - begin);
      if (size > kFew) sort_in_cache(spare + begin, items + begin, size);
    }
  }
  insert_all(spare, items, count);
}

/// Deals the keys into buckets that fit in cache, and then sorts each.
template <typename Key>
const Item<Key>* sorted_items(const Keys<Key>& keys, Workspace& workspace, Threads& threads) {
  const int64_t count = keys.count;
  const Entries entries{keys.entries};
  auto* items = workspace.take<Item<Key>>(count);
  if (count <= 2 * kItemsInCache) {
    for (int64_t i = 0; i < count; ++i) items[i] = {keys.keys[i], entries[i]};
    sort_in_cache(items, workspace.take<Item<Key>>(count), count);
    return items;
  }

  const Digit<Key> digit(count, std::min(bits_for(count / kItemsInCache), kMostOuterBits),
                         [&](int64_t i) { return keys.keys[i]; });
  const int tasks = tasks_for(kSortWork * count, threads);
  using Cursors = std::array<Entry, size_t{1} << kMostOuterBits>;
  auto* cursors = workspace.take<Cursors>(tasks);
  const auto for_each_key = [&](const auto& visit) {
    run_tasks(tasks, threads, [&, digit, from = keys.keys](int task) {
      const int64_t end = share_begin(count, task + 1, tasks);
      for (int64_t i = share_begin(count, task, tasks); i < end; ++i)
        visit(cursors[task][digit(from[i])], from[i], i);
    });
  };
  std::fill_n(cursors, tasks, Cursors{});
  for_each_key([](Entry& size, Key /*key*/, int64_t /*at*/) { ++size; });
  Entry total = 0;
  Entry largest = 0;
  for (size_t bucket = 0; bucket < digit.values; ++bucket) {
    const Entry begin = total;
    for (int task = 0; task < tasks; ++task) total += std::exchange(cursors[task][bucket], total);
    largest = std::max(largest, total - begin);
  }
  for_each_key([=](Entry& next, Key key, int64_t at) { items[next++] = {key, entries[at]}; });

  const Cursors& ends = cursors[tasks - 1];
  std::atomic<size_t> unsorted = 0;
  run_tasks(tasks, threads, [&](int /*task*/) {
    auto* spare = workspace.take<Item<Key>>(largest);
    for (size_t bucket = unsorted++; bucket < digit.values; bucket = unsorted++) {
      const Entry begin = bucket == 0 ? 0 : ends[bucket - 1];
      sort_in_cache(items + begin, spare, ends[bucket] - begin);
    }
  });
  return items;
}

}  // namespace

template <typename Key>
Selection sort_keys(Keys<Key>& keys, Workspace& workspace, Threads& threads) {
  if (keys.is_coalesced || keys.count == 0) return {.picks = {keys.entries}};
  const int64_t count = keys.count;
  const Item<Key>* items = sorted_items(keys, workspace, threads);

  Key* const distinct = keys.keys;
  Entry* const entries = keys.entries != nullptr ? keys.entries : workspace.take<Entry>(count);
  auto* const bins = workspace.take<Entry>(count);
  Entry bin = 0;
  Key previous = items[0].key;
  for (int64_t i = 0; i < count; ++i) {
    const auto [key, entry] = items[i];
    bin += key != std::exchange(previous, key) ? 1 : 0;
    distinct[bin] = key;
    entries[i] = entry;
    bins[i] = bin;
  }
  keys = {distinct, nullptr, int64_t{bin} + 1, true};
  if (keys.count == count) return {.picks = {entries}};
  return {.bins = bins, .bin_count = keys.count, .summed = {entries}, .summed_count = count};
}

template Selection sort_keys(Keys<uint32_t>&, Workspace&, Threads&);
template Selection sort_keys(Keys<uint64_t>&, Workspace&, Threads&);

}  // namespace spotweld::sparse
