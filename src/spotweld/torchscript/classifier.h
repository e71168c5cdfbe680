// Decides whether one call of an op can wait in a trace, and what its results will look like.
#pragma once
#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "spotweld/support/lru_cache.h"
#include "spotweld/support/options.h"
#include "spotweld/torchscript/abstract_call.h"

namespace spotweld::torchscript {

struct Classification {
  std::shared_ptr<const AbstractCall> form;  ///< Null if the host must run the call now.
  std::string reason = {};                   ///< Why it must.
  bool is_supported = false;                 ///< The op is in the table, so `strict` objects.
  std::vector<TensorType> results = {};
  bool has_exact_strides = true;
  /// A bit for each operand that is a number, if the classification holds for all others of its
  /// kind.
  uint64_t free_operands = 0;
};

/// The last classification at one place in a program. It usually holds again, and needs no lock.
struct InlineCache {
  CacheKey key;
  std::shared_ptr<const Classification> classification;
};

/// Remembers a bounded number of classifications. Thread-safe.
class Classifier {
 public:
  Classifier(const Host& host, Options options) : host_(host), options_(std::move(options)) {}

  /// Leaves the classification in `last`, and returns the one that it replaced, if any. `tensors`
  /// describe the tensors among the operands.
  std::shared_ptr<const Classification> classify(const CallSite& site,
                                                 std::span<const Shape> tensors,
                                                 const DispatchState& dispatch_state,
                                                 InlineCache& last);

 private:
  Classification decide(const CallSite& site, std::span<const Shape> tensors,
                        const DispatchState& dispatch_state);
  std::shared_ptr<const AbstractCall> intern(AbstractCall form);

  const Host& host_;
  Options options_;
  LruCache<const Classification> classifications_{1 << 14};
  LruCache<const AbstractCall> forms_{1 << 12};
  std::atomic<int64_t> form_count_ = 0;
};

}  // namespace spotweld::torchscript
