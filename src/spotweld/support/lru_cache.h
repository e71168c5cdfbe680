#pragma once
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "spotweld/support/hash.h"

namespace spotweld {

/// Everything that a cached value depends on. It is compared whole: a hash collision costs only
/// time.
using CacheKey = std::vector<int64_t>;

/// A thread-safe map that forgets what was used longest ago. Values outlive their eviction.
template <typename Value>
class LruCache {
 public:
  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  std::shared_ptr<Value> find(const CacheKey& key) {
    const std::scoped_lock lock(mutex_);
    if (!entries_.empty() && entries_.front().key == key) return entries_.front().value;
    const auto found = by_key_.find(&key);
    if (found == by_key_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return entries_.front().value;
  }

  /// Keeps the earlier value if another thread got there first.
  void insert(CacheKey key, std::shared_ptr<Value> value) {
    const std::scoped_lock lock(mutex_);
    if (by_key_.contains(&key)) return;
    entries_.push_front({std::move(key), std::move(value)});
    by_key_.emplace(&entries_.front().key, entries_.begin());
    if (entries_.size() > capacity_) {
      by_key_.erase(&entries_.back().key);
      entries_.pop_back();
    }
  }

 private:
  struct Entry {
    CacheKey key;
    std::shared_ptr<Value> value;
  };
  struct ByContent {
    size_t operator()(const CacheKey* key) const { return Hasher().add(*key).value(); }
    bool operator()(const CacheKey* a, const CacheKey* b) const { return *a == *b; }
  };

  size_t capacity_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // Most recent first.
  std::unordered_map<const CacheKey*, typename std::list<Entry>::iterator, ByContent, ByContent>
      by_key_;
};

}  // namespace spotweld
