#include "spotweld/sparse/cpu/indices/match.h"

#include <algorithm>
#include <type_traits>

#include "spotweld/sparse/cpu/indices/bitmap.h"
#include "spotweld/sparse/cpu/indices/merge.h"
#include "spotweld/sparse/cpu/indices/sort.h"
#include "spotweld/sparse/cpu/tasks.h"

namespace spotweld::sparse {
namespace {

/// Beyond this, clearing and scanning a bitmap costs more than a sieve.
constexpr int64_t kBitmapKeysPerEntry = 16;
/// Up to here an operand is summed into a table with a bin for every key, and needs no ranks.
constexpr int64_t kTableKeysPerEntry = 2;
/// A sieve is not worth building from more keys than this for each that it would test.
constexpr int64_t kSieveKeysPerEntry = 4;
constexpr int64_t kFewestSieved = 16;
/// A sieve of more keys leaves the cache, and then costs as much as the sort that it would spare.
constexpr int64_t kMostInSieve = 1 << 21;

template <typename Key>
using Sides = std::array<Keys<Key>, 2>;

template <typename Key>
Loads loads_of(const Sides<Key>& sides) {
  return {sides[0].count, sides[1].count};
}

template <typename Key>
Keys<Key> keys_of(const Pattern& pattern, const KeyFormat& format, std::string_view name,
                  Workspace& workspace, Threads& threads) {
  check_count(pattern, name);
  Key* keys = workspace.take<Key>(pattern.count);
  pack_keys(pattern, format, name, keys, threads);
  return {keys, nullptr, pattern.count, pattern.is_coalesced};
}

bool fits_table(const Keys<uint32_t>& side, int64_t space) {
  return !side.is_coalesced && space <= std::min(kTableKeysPerEntry * side.count, kMostEntries);
}

Selection select_from_table(const Keys<uint32_t>& side, const uint32_t* listed, int64_t space) {
  return {.picks = {listed}, .bins = side.keys, .bin_count = space, .summed_count = side.count};
}

/// How an uncoalesced operand makes up the keys of `set`. It has lost those that the set lacks.
Selection select_by_rank(Keys<uint32_t>& side, const RankedBitmap& set, Workspace& workspace,
                         Threads& threads) {
  rank_keys(side.keys, side.count, set, side.keys, threads);
  if (side.count > set.count) {
    return {.bins = side.keys,
            .bin_count = set.count,
            .summed = {side.entries},
            .summed_count = side.count};
  }
  auto* picks = workspace.take<Entry>(set.count);
  const Entries entries{side.entries};
  for (int64_t i = 0; i < side.count; ++i) picks[side.keys[i]] = entries[i];
  return {.picks = {picks}};
}

/// Only side `s` is uncoalesced.
void match_one_by_bitmap(Sides<uint32_t>& sides, size_t s, Match& match, Workspace& workspace,
                         Threads& threads) {
  const int64_t space = match.format.space;
  Keys<uint32_t>& sorted = sides[1 - s];
  if (fits_table(sides[s], space)) {
    // The coalesced operand lists the result's keys itself, and a table needs no ranks.
    keep_marked(sorted, exact_bitmap(sides[s], space, workspace, threads), workspace, threads);
    match.selections[s] = select_from_table(sides[s], sorted.keys, space);
    match.selections[1 - s] = {.picks = {sorted.entries}};
    match.count = sorted.count;
    match.keys = sorted.keys;
    return;
  }
  const Bitmap allowed = exact_bitmap(sorted, space, workspace, threads);
  keep_marked(sides[s], allowed, workspace, threads);
  if (sides[s].count == 0) return;
  const Bitmap found = exact_bitmap(sides[s], space, workspace, threads);
  const RankedBitmap both = intersect(found, found, workspace);
  const uint32_t* listed = list_keys(both, workspace, threads);
  match.selections[s] = select_by_rank(sides[s], both, workspace, threads);
  if (both.count < sorted.count) {
    // A key's rank among the coalesced operand's is its entry.
    rank_keys(listed, both.count, intersect(allowed, allowed, workspace), sorted.keys, threads);
    match.selections[1 - s] = {.picks = {sorted.keys}};
  }
  match.count = both.count;
  match.keys = listed;
}

void match_by_bitmap(Sides<uint32_t>& sides, Match& match, Workspace& workspace, Threads& threads) {
  if (sides[0].is_coalesced || sides[1].is_coalesced)
    return match_one_by_bitmap(sides, sides[0].is_coalesced ? 1 : 0, match, workspace, threads);
  const int64_t space = match.format.space;
  std::array<Bitmap, 2> bitmaps;
  share_sides(loads_of(sides), threads, [&](size_t s, Threads& own) {
    bitmaps[s] = exact_bitmap(sides[s], space, workspace, own);
  });
  const RankedBitmap both = intersect(bitmaps[0], bitmaps[1], workspace);
  if (both.count == 0) return;
  const uint32_t* listed = list_keys(both, workspace, threads);
  const auto load = [&](size_t s) { return fits_table(sides[s], space) ? 0 : sides[s].count; };
  share_sides({load(0), load(1)}, threads, [&](size_t s, Threads& own) {
    if (fits_table(sides[s], space)) {
      match.selections[s] = select_from_table(sides[s], listed, space);
    } else {
      keep_marked(sides[s], both.bitmap, workspace, own);
      match.selections[s] = select_by_rank(sides[s], both, workspace, own);
    }
  });
  match.count = both.count;
  match.keys = listed;
}

/// Spares the sort most entries that have no partner.
template <typename Key>
void sieve(Sides<Key>& sides, Workspace& workspace, Threads& threads) {
  const auto pays = [&](size_t s) {
    const int64_t count = sides[s].count;
    return !sides[s].is_coalesced && count >= kFewestSieved &&
           sides[1 - s].count <= std::min(kSieveKeysPerEntry * count, kMostInSieve);
  };
  if (pays(0) && pays(1) && takes_a_side_each(loads_of(sides), threads)) {
    std::array<Bitmap, 2> bitmaps;
    run_sides(loads_of(sides), threads,
              [&](size_t s) { bitmaps[s] = hashed_bitmap(sides[s], workspace, one_thread()); });
    return run_sides(loads_of(sides), threads, [&](size_t s) {
      keep_marked(sides[s], bitmaps[1 - s], workspace, one_thread());
    });
  }
  // What is left of the longer operand makes a smaller and finer sieve for the shorter.
  const size_t longer = sides[0].count >= sides[1].count ? 0 : 1;
  for (const size_t s : {longer, 1 - longer}) {
    if (pays(s))
      keep_marked(sides[s], hashed_bitmap(sides[1 - s], workspace, threads), workspace, threads);
  }
}

template <typename Key>
void match_by_merge(Sides<Key>& sides, Match& match, Workspace& workspace, Threads& threads) {
  if (sides[0].count == 0 || sides[1].count == 0) return;
  const auto unsorted = [&](size_t s) {
    return sides[s].is_coalesced ? 0 : kSortWork * sides[s].count;
  };
  share_sides({unsorted(0), unsorted(1)}, threads, [&](size_t s, Threads& own) {
    match.selections[s] = sort_keys(sides[s], workspace, own);
  });
  const Common common = merge(sides, workspace, threads);
  for (size_t s = 0; s < 2; ++s) {
    Entries& picks = match.selections[s].picks;
    if (common.count == sides[s].count) continue;
    if (picks.data == nullptr) {
      picks = {common.places[s]};
      continue;
    }
    auto* chosen = workspace.take<Entry>(common.count);
    for (int64_t i = 0; i < common.count; ++i) chosen[i] = picks.data[common.places[s][i]];
    picks = {chosen};
  }
  const size_t shorter = sides[0].count <= sides[1].count ? 0 : 1;
  match.count = common.count;
  match.keys = sides[shorter].keys;
  if (common.count < sides[shorter].count) match.key_picks = {common.places[shorter]};
}

template <typename Key>
void match_as(const Pattern& left, const Pattern& right, Match& match, Workspace& workspace,
              Threads& threads) {
  Sides<Key> sides;
  share_sides({left.count, right.count}, threads, [&](size_t s, Threads& own) {
    sides[s] = keys_of<Key>(s == 0 ? left : right, match.format, kOperandNames[s], workspace, own);
  });
  const Algorithm algorithm = choose_algorithm(match.format, left.count + right.count,
                                               left.is_coalesced && right.is_coalesced);
  if constexpr (std::is_same_v<Key, uint32_t>) {
    if (algorithm == Algorithm::Bitmap) return match_by_bitmap(sides, match, workspace, threads);
  }
  if (algorithm == Algorithm::Sort) sieve(sides, workspace, threads);
  match_by_merge(sides, match, workspace, threads);
}

template <typename Key>
void group_as(const Pattern& pattern, std::string_view name, Match& match, Workspace& workspace,
              Threads& threads) {
  Keys<Key> side = keys_of<Key>(pattern, match.format, name, workspace, threads);
  if constexpr (std::is_same_v<Key, uint32_t>) {
    if (choose_algorithm(match.format, side.count, side.is_coalesced) == Algorithm::Bitmap) {
      const int64_t space = match.format.space;
      const Bitmap bitmap = exact_bitmap(side, space, workspace, threads);
      const RankedBitmap set = intersect(bitmap, bitmap, workspace);
      const uint32_t* listed = list_keys(set, workspace, threads);
      match.selections[0] = fits_table(side, space) ? select_from_table(side, listed, space)
                                                    : select_by_rank(side, set, workspace, threads);
      match.count = set.count;
      match.keys = listed;
      return;
    }
  }
  match.selections[0] = sort_keys(side, workspace, threads);
  match.count = side.count;
  match.keys = side.keys;
}

}  // namespace

Algorithm choose_algorithm(const KeyFormat& format, int64_t entries, bool are_coalesced) {
  if (are_coalesced) return Algorithm::Merge;
  const bool is_crowded = format.is_narrow() && format.space <= kBitmapKeysPerEntry * entries;
  return is_crowded ? Algorithm::Bitmap : Algorithm::Sort;
}

void Match::write_indices(int64_t* indices, Threads& threads) const {
  std::visit([&](const auto* all) { unpack_keys(all, key_picks, count, format, indices, threads); },
             keys);
}

Match match(const Pattern& left, const Pattern& right, Workspace& workspace, Threads& threads) {
  Match match{KeyFormat(left.sizes)};
  const auto run = match.format.is_narrow() ? match_as<uint32_t> : match_as<uint64_t>;
  run(left, right, match, workspace, threads);
  return match;
}

Match group(const Pattern& pattern, std::string_view name, Workspace& workspace, Threads& threads) {
  Match match{KeyFormat(pattern.sizes)};
  const auto run = match.format.is_narrow() ? group_as<uint32_t> : group_as<uint64_t>;
  run(pattern, name, match, workspace, threads);
  return match;
}

const Entry* places_of(const Selection& selection, int64_t entry_count, int64_t count,
                       Workspace& workspace) {
  const auto nowhere = [&](int64_t size) {
    auto* places = workspace.take<Entry>(size);
    std::fill_n(places, size, static_cast<Entry>(count));
    return places;
  };
  const bool is_summed = selection.bins != nullptr;
  Entry* of_picked = nowhere(is_summed ? selection.bin_count : entry_count);
  for (int64_t i = 0; i < count; ++i) of_picked[selection.picks[i]] = static_cast<Entry>(i);
  if (!is_summed) return of_picked;
  Entry* of_entry = nowhere(entry_count);
  for (int64_t j = 0; j < selection.summed_count; ++j)
    of_entry[selection.summed[j]] = of_picked[selection.bins[j]];
  return of_entry;
}

}  // namespace spotweld::sparse
