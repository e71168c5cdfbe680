#pragma once
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "api/planning/step.h"
#include "api/planning/target_state.h"
#include "spotweld/runtime/executable.h"
#include "spotweld/support/lru_cache.h"

namespace spotweld::api {

/// How to run on one set of sizes and strides. Its arguments are the inputs, then the seeds.
struct Plan {
  Executable executable;
  std::vector<int> written;  ///< The inputs that change.
  int seed_count;
  std::vector<std::string> whole_schedules;  ///< What runs each op that stays whole, in order.
};

/// A public Executable: steps, and their plans for the signatures that came last. Thread-safe.
class Plans {
 public:
  /// Plans for the declared sizes.
  Plans(Steps steps, TargetState target);

  /// Throws if the tensors do not suit the graph.
  std::shared_ptr<const Plan> plan_for(const std::vector<v1::Tensor>& inputs,
                                       const std::vector<v1::Tensor>& outputs);
  const Plan& declared_plan() const { return *declared_; }

  std::vector<v1::Type> input_types() const;
  std::vector<v1::Type> output_types(const std::vector<v1::Type>& inputs) const;
  Threads& threads() const { return *target_.threads; }

 private:
  void require_inputs(const std::vector<v1::Type>& inputs) const;
  std::shared_ptr<const Plan> make_plan(std::span<const Layout> inputs,
                                        std::span<const Layout> outputs) const;

  Steps steps_;
  TargetState target_;
  std::vector<Input> inputs_;
  LruCache<const Plan> cache_;
  std::shared_ptr<const Plan> declared_;
};

}  // namespace spotweld::api
