#pragma once
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "api/conversions.h"
#include "api/planning/lowering.h"

namespace spotweld::api {

/// A public Graph's steps. Each is first lowered at the declared sizes, so that a mistake is
/// reported by the line that makes it. Thread-safe.
class Recording {
 public:
  /// Gives the step's tensors. One that throws is not recorded.
  std::vector<Ref> add(Step step) {
    const std::scoped_lock lock(mutex_);
    try {
      std::vector<Ref> refs = draft_->add(step);
      steps_.push_back(std::move(step));
      return refs;
    } catch (...) {
      // It may have written to a tensor first.
      auto afresh = std::make_unique<Lowering>();
      for (Step& earlier : steps_) afresh->add(earlier);
      draft_ = std::move(afresh);
      throw;
    }
  }

  v1::Type type_of(Ref ref) const {
    const std::scoped_lock lock(mutex_);
    return to_public(draft_->tensor(ref).dtype(), draft_->tensor(ref).sizes());
  }

  Steps steps() const {
    const std::scoped_lock lock(mutex_);
    return steps_;
  }

 private:
  mutable std::mutex mutex_;
  std::unique_ptr<Lowering> draft_ = std::make_unique<Lowering>();
  Steps steps_;
};

}  // namespace spotweld::api
