#pragma once
#include "api/target_state.h"
#include "spotweld/kernel/target.h"

namespace spotweld::api {

/// The CPU target, with the caller's kernels for the calls that they take.
class UserTarget final : public Target {
 public:
  explicit UserTarget(TargetState state) : state_(std::move(state)) {}

  Threads& threads() const { return *state_.threads; }

  Limits limits() const override;
  std::unique_ptr<ScheduledKernel> schedule(Kernel kernel) const override;
  std::unique_ptr<Callee> routine(const Graph& graph, const Node& node) const override;
  bool provides(std::string_view op) const override;
  std::unique_ptr<Callee> provide(TypedCall& call) const override;

 private:
  TargetState state_;
};

}  // namespace spotweld::api
