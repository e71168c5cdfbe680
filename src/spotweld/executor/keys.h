// The keys of the executor's caches. Each part starts with a tag and has a known length, so unequal
// things get unequal keys.
#pragma once
#include <span>

#include "spotweld/executor/form.h"
#include "spotweld/support/lru_cache.h"

namespace spotweld::script {

/// Appends all that a verdict depends on. `tensors` describe the tensors among the operands.
void append_key(const Site& site, std::span<const Shape> tensors, const Ambience& ambience,
                uint64_t free_operands, CacheKey& key);

/// Whether the call has this key. Allocates nothing.
bool has_key(const Site& site, std::span<const Shape> tensors, const Ambience& ambience,
             uint64_t free_operands, const CacheKey& key);

CacheKey key_of(const Form& form);

}  // namespace spotweld::script
