// Finds which entries meet. Nothing in this folder sees a value or a dtype.
#pragma once
#include <array>
#include <variant>

#include "spotweld/sparse/cpu/indices/keys.h"
#include "spotweld/sparse/cpu/workspace.h"

namespace spotweld::sparse {

enum class Algorithm : uint8_t {
  Merge,   ///< All operands are coalesced.
  Bitmap,  ///< The key space has at most 16 keys for each entry: mark, intersect, and rank.
  Sort,    ///< Otherwise: sieve each operand by a hash of the other, sort what is left, and merge.
};

/// `entries` counts those of all operands.
Algorithm choose_algorithm(const KeyFormat& format, int64_t entries, bool are_coalesced);

/// The entries of a coalesced result, and where their values come from. Lives in a workspace.
struct Match {
  KeyFormat format;
  int64_t count = 0;
  std::array<Selection, 2> selections = {};
  std::variant<const uint32_t*, const uint64_t*> keys = {};
  Entries key_picks = {};

  /// Fills a contiguous [dimensions, count] array.
  void write_indices(int64_t* indices, Threads& threads) const;
};

/// The indices that both patterns have. They have the same sizes. Throws if one is invalid.
Match match(const Pattern& left, const Pattern& right, Workspace& workspace, Threads& threads);

/// The distinct indices of one pattern, with one selection. Errors call it `name`.
Match group(const Pattern& pattern, std::string_view name, Workspace& workspace, Threads& threads);

/// Turns a selection round: for each of its operand's `entry_count` entries, which of the result's
/// `count` entries it went to, or `count` if none.
const Entry* places_of(const Selection& selection, int64_t entry_count, int64_t count,
                       Workspace& workspace);

}  // namespace spotweld::sparse
