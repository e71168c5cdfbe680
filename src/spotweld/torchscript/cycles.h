#pragma once
#include <memory>
#include <span>
#include <vector>

#include "spotweld/torchscript/value.h"

namespace spotweld::torchscript {

/// Frees the containers of one call that hold one another and that nothing else holds. Counting
/// references alone would keep them, and their tensors, for ever.
class CycleCollector {
 public:
  CycleCollector() = default;
  CycleCollector(const CycleCollector&) = delete;
  CycleCollector& operator=(const CycleCollector&) = delete;
  ~CycleCollector();

  /// After an op that may have put `added`, or their items, into `target`. Only that makes a cycle.
  void watch(const Value& target, std::span<const Value> added) {
    if (target.container() != nullptr && target.container()->is_changed) suspect(target, added);
  }

  /// What survives belongs to the caller.
  void end_call();

 private:
  static constexpr size_t kFewSuspects = 64;

  void suspect(const Value& target, std::span<const Value> added);
  void collect();

  std::vector<std::weak_ptr<Container>> suspects_;
  size_t most_suspects_ = kFewSuspects;
};

}  // namespace spotweld::torchscript
