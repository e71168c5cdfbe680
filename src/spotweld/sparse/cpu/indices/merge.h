#pragma once
#include <array>

#include "spotweld/platform/threads.h"
#include "spotweld/sparse/cpu/indices/keys.h"
#include "spotweld/sparse/cpu/workspace.h"

namespace spotweld::sparse {

/// The places, in each of two lists, of the keys that both have.
struct Common {
  std::array<Entry*, 2> places;
  int64_t count;
};

/// Intersects two lists of ascending, distinct keys. Each step compares a vector of one list with a
/// vector of the other, and moves past the one that ends lower.
template <typename Key>
Common merge(const std::array<Keys<Key>, 2>& sides, Workspace& workspace, Threads& threads);

}  // namespace spotweld::sparse
