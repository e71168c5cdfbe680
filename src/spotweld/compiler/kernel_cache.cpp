#include "spotweld/compiler/kernel_cache.h"

#include <atomic>
#include <chrono>

#include "spotweld/compiler/disk_cache.h"
#include "spotweld/platform/background_jobs.h"
#include "spotweld/platform/dump.h"
#include "spotweld/platform/fork.h"
#include "spotweld/runtime/stats.h"

namespace spotweld {
namespace {

struct Entry {
  std::shared_ptr<const Code> code;
  std::atomic<bool> was_used = false;
};

LruCache<Entry>& cache() {
  // Never destroyed: unloading code while the process exits would only take time.
  static auto* const entries = new LruCache<Entry>(kMostKernels);
  return *entries;
}

std::shared_ptr<const Code> load_or_compile(const Compilable& kernel,
                                            const std::optional<DiskCache>& disk) {
  if (const auto stored = disk ? disk->find(kernel.key()) : std::nullopt) {
    std::shared_ptr<const Code> code = kernel.load(*stored);
    ++stats().loaded;
    return code;
  }
  PassDump dump;
  const auto start = std::chrono::steady_clock::now();
  const std::string binary = kernel.compile();
  std::shared_ptr<const Code> code = kernel.load(binary);
  stats().compile_nanoseconds +=
      std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  ++stats().compiled;
  dump.after("generate code", [&] { return kernel.source(); });
  if (disk) disk->insert(kernel.key(), binary);
  return code;
}

std::shared_ptr<Entry> find_or_add(const Compilable& kernel, const std::optional<DiskCache>& disk) {
  std::shared_ptr<Entry> entry = cache().find(kernel.key());
  if (entry) return entry;
  entry = std::make_shared<Entry>();
  entry->code = load_or_compile(kernel, disk);
  cache().insert(kernel.key(), entry);
  return entry;
}

}  // namespace

std::shared_ptr<const Code> code_for(const Compilable& kernel) {
  const ForkDelay delay;
  std::shared_ptr<Entry> entry = cache().find(kernel.key());
  if (!entry) {
    background_jobs::run_now(kernel.key(),
                             [&] { entry = find_or_add(kernel, DiskCache::from_environment()); });
  }
  if (entry->was_used.exchange(true)) ++stats().reused;
  return entry->code;
}

void compile_ahead(const std::shared_ptr<const Compilable>& kernel) {
  const ForkDelay delay;
  const CacheKey& key = kernel->key();
  if (cache().find(key)) return;
  // The environment is read here, since the host may be changing it by then.
  background_jobs::post(key, [kernel, disk = DiskCache::from_environment()] {
    try {
      find_or_add(*kernel, disk);
    } catch (const std::exception&) {
      return;  // code_for will try again, and has someone to tell.
    }
  });
}

void finish_compiling() { background_jobs::finish(); }

}  // namespace spotweld
