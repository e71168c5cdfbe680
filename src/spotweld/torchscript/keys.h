// The keys of the executor's caches. Each part starts with a tag and has a known length, so unequal
// things get unequal keys.
#pragma once
#include <span>

#include "spotweld/support/lru_cache.h"
#include "spotweld/torchscript/abstract_call.h"

namespace spotweld::torchscript {

/// Appends all that a classification depends on. `tensors` describe the tensors among the operands.
void append_key(const CallSite& site, std::span<const Shape> tensors,
                const DispatchState& dispatch_state, uint64_t free_operands, CacheKey& key);

/// Whether the call has this key. Allocates nothing.
bool has_key(const CallSite& site, std::span<const Shape> tensors,
             const DispatchState& dispatch_state, uint64_t free_operands, const CacheKey& key);

CacheKey key_of(const AbstractCall& form);

}  // namespace spotweld::torchscript
