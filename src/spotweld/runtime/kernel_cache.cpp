#include "spotweld/runtime/kernel_cache.h"

#include <chrono>

#include "spotweld/runtime/stats.h"

namespace spotweld {

std::shared_ptr<const Code> code_for(const Launch& launch) {
  constexpr size_t kMostKernels = 4096;
  // Never destroyed: unloading code while the process exits would only take time.
  static auto* const cache = new LruCache<const Code>(kMostKernels);
  if (auto code = cache->find(launch.key())) {
    ++stats().reused;
    return code;
  }
  const auto start = std::chrono::steady_clock::now();
  std::shared_ptr<const Code> code = launch.compile();
  stats().compile_nanoseconds +=
      std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  ++stats().compiled;
  cache->insert(launch.key(), code);
  return code;
}

}  // namespace spotweld
