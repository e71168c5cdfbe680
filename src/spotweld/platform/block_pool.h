#pragma once
#include <cstddef>
#include <cstdint>
#include <memory>

namespace spotweld {

/// Memory for a tensor that is about to be replaced by a slightly larger one, as a cache of keys is
/// at each token. The C library would give such blocks back to the system, and each new one would
/// then fault on every page. The pool keeps no more idle memory than is in use, so none in the end.
std::shared_ptr<std::byte> allocate_pooled(int64_t bytes);

}  // namespace spotweld
