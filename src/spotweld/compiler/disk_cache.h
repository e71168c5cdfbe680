#pragma once
#include <optional>
#include <string>
#include <string_view>

#include "spotweld/support/lru_cache.h"

namespace spotweld {

/// Machine code that outlives the process. Any number of threads and processes may share it, with
/// no locks. Whatever is wrong with the files, a call only misses: nothing here throws for them.
///
/// An entry holds the build and the whole key, the code, and a checksum. Entries are spread over a
/// few folders, each with its share of the cap, so that making room reads only one of them.
class DiskCache {
 public:
  /// Entries written by another `build` are never found.
  DiskCache(std::string path, int64_t most_bytes, std::string build);

  /// As SPOTWELD_CACHE_DIR and SPOTWELD_CACHE_MB now say. Absent if it is turned off.
  static std::optional<DiskCache> from_environment();

  std::optional<std::string> find(const CacheKey& key) const;
  void insert(const CacheKey& key, std::string_view code) const;

 private:
  std::string header_of(const CacheKey& key) const;

  std::string path_;
  int64_t folder_bytes_;
  std::string build_;
};

}  // namespace spotweld
