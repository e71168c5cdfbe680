// Decides whether one call of an op can wait in a trace, and what its results will look like.
#pragma once
#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "spotweld/executor/form.h"
#include "spotweld/support/lru_cache.h"
#include "spotweld/support/options.h"

namespace spotweld::script {

struct Verdict {
  std::shared_ptr<const Form> form;  ///< Null if the host must run the call now.
  std::string reason = {};           ///< Why it must.
  bool is_supported = false;         ///< The op is in the table, so `strict` objects.
  std::vector<std::pair<DType, Layout>> results = {};
  bool has_exact_strides = true;
  /// A bit for each operand that is a number, if the verdict holds for all others of its kind.
  uint64_t free_operands = 0;
};

/// The last verdict at one place in a program. It usually holds again, and needs no lock.
struct Precedent {
  CacheKey key;
  std::shared_ptr<const Verdict> verdict;
};

/// Remembers a bounded number of verdicts. Thread-safe.
class Judge {
 public:
  Judge(const Host& host, Options options) : host_(host), options_(std::move(options)) {}

  /// Leaves the verdict in `last`, and returns the one that it replaced, if any. `tensors` describe
  /// the tensors among the operands.
  std::shared_ptr<const Verdict> judge(const Site& site, std::span<const Shape> tensors,
                                       const Ambience& ambience, Precedent& last);

  /// For an op in the table that a schedule adds. The first operand stands for its only input.
  std::shared_ptr<const Form> form_of_copy(const OperatorRef& op, MemoryFormat format);

 private:
  Verdict decide(const Site& site, std::span<const Shape> tensors, const Ambience& ambience);
  std::shared_ptr<const Form> intern(Form form);

  const Host& host_;
  Options options_;
  LruCache<const Verdict> verdicts_{1 << 14};
  LruCache<const Form> forms_{1 << 12};
  std::atomic<int64_t> form_count_ = 0;
};

}  // namespace spotweld::script
