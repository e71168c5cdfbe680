#pragma once
#include "spotweld/platform/threads.h"
#include "spotweld/sparse/cpu/indices/keys.h"
#include "spotweld/sparse/cpu/workspace.h"

namespace spotweld::sparse {

/// How many plain passes sorting an entry is worth, when work is shared out.
constexpr int64_t kSortWork = 4;

/// Leaves each distinct key once, in order, and says how the operand's blocks make up theirs.
///
/// The sort is a stable radix sort from the top. It takes each digit from the range that a bucket's
/// keys really span, so its time depends on neither the width of the keys nor their skew.
template <typename Key>
Selection sort_keys(Keys<Key>& keys, Workspace& workspace, Threads& threads);

}  // namespace spotweld::sparse
