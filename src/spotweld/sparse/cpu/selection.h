// All that matching indices tells computing values.
#pragma once
#include <cstdint>

namespace spotweld::sparse {

/// The number of an entry. It is below kMostEntries.
using Entry = uint32_t;

/// A list of entries. Without data it counts 0, 1, 2, ...
struct Entries {
  const Entry* data = nullptr;

  Entry operator[](int64_t at) const { return data != nullptr ? data[at] : static_cast<Entry>(at); }
};

/// How one operand's blocks make up the entries of a result, in two steps.
///
///   sums[bins[j]] += blocks[summed[j]]   for each j in order, unless there are no bins
///   result[i] = sums[picks[i]]           or, with no bins, blocks[picks[i]]
///
/// The duplicates of an index are summed in the order in which the operand stores them.
struct Selection {
  Entries picks = {};
  const Entry* bins = nullptr;
  int64_t bin_count = 0;
  Entries summed = {};
  int64_t summed_count = 0;
};

}  // namespace spotweld::sparse
