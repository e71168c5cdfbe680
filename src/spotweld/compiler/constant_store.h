#pragma once
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "spotweld/compiler/region.h"
#include "spotweld/support/lru_cache.h"

namespace spotweld {

/// Runs one of FrozenValues::graphs.
std::shared_ptr<std::byte> compute_constant(const Graph& graph, Target& target,
                                            std::span<void* const> arguments, Threads& threads);

/// The values that Options::freeze computes ahead, for one set of constant arguments. The plans of
/// a region share those that they have in common, such as packed weights. The host drops the store
/// when it frees one of those arguments. Thread-safe.
class ConstantStore {
 public:
  /// One for each of a plan's constants.
  using Values = std::vector<std::shared_ptr<std::byte>>;

  /// Computes what is missing from the addresses of a call's arguments.
  std::shared_ptr<const Values> values_for(const FrozenValues& frozen,
                                           std::span<void* const> arguments, Threads& threads);

 private:
  static constexpr size_t kMostPlans = 256;

  std::mutex mutex_;
  LruCache<const Values> by_plan_{kMostPlans};
  std::map<std::string, std::weak_ptr<std::byte>> by_graph_;
};

}  // namespace spotweld
