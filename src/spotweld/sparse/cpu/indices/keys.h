// A key is an entry's indices in one unsigned number that sorts as they do.
#pragma once
#include <cstdint>
#include <string_view>

#include "spotweld/platform/threads.h"
#include "spotweld/sparse/coo/operands.h"
#include "spotweld/sparse/cpu/selection.h"

namespace spotweld::sparse {

/// key = sum of index[d] * steps[d]. The steps are powers of two unless that would overflow.
struct KeyFormat {
  /// Throws if the sizes' product overflows.
  explicit KeyFormat(const Dims& sizes);

  /// Whether keys fit in 32 bits.
  bool is_narrow() const { return space <= int64_t{1} << 32; }

  Dims steps;
  bool is_shifted = true;
  int64_t space = 1;  ///< Every key is below it.
};

/// The entries of one operand that may still be in the result.
template <typename Key>
struct Keys {
  Key* keys = nullptr;
  Entry* entries = nullptr;  ///< Whose they are, or null for 0, 1, 2, ...
  int64_t count = 0;
  bool is_coalesced = false;
};

/// Writes each entry's key. Throws, naming the `operand` and its first bad entry, if an index is
/// out of range or the pattern is not as coalesced as it claims.
template <typename Key>
void pack_keys(const Pattern& pattern, const KeyFormat& format, std::string_view operand, Key* keys,
               Threads& threads);

/// Writes the indices of `keys[picks[i]]` to the columns of a [dimensions, count] array.
template <typename Key>
void unpack_keys(const Key* keys, Entries picks, int64_t count, const KeyFormat& format,
                 int64_t* indices, Threads& threads);

}  // namespace spotweld::sparse
