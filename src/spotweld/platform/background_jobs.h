#pragma once
#include <functional>

#include "spotweld/support/lru_cache.h"

namespace spotweld {

/// Work that other threads may do before anyone waits for it, with never two at once for one key.
/// A fork waits for what has started, and its child forgets the rest.
namespace background_jobs {

/// Does nothing if `key` is waiting or running. `work` must not throw.
void post(const CacheKey& key, std::function<void()> work);

/// Runs `work` here. That replaces a job of this key that is waiting, and follows one that is
/// running.
void run_now(const CacheKey& key, const std::function<void()>& work);

/// Helps until none is waiting or running.
void finish();

}  // namespace background_jobs
}  // namespace spotweld
