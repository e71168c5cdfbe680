#include "spotweld/target.h"

#include <algorithm>

#include "api/conversions.h"
#include "api/target_state.h"
#include "spotweld/ops/decompose.h"
#include "spotweld/platform/cores.h"
#include "spotweld/platform/float_mode.h"
#include "spotweld/platform/thread_pool.h"

namespace spotweld::api {
namespace {

constexpr int kMostThreads = 4096;

class LentThreads final : public Threads {
 public:
  LentThreads(int count, cxx::ParallelFor parallel_for)
      : count_(count), parallel_for_(std::move(parallel_for)) {}

  int count() override { return count_; }
  void run(int tasks, Work work, void* context) override {
    parallel_for_(tasks, WorkInCallersMode(work, context));
  }

 private:
  int count_;
  cxx::ParallelFor parallel_for_;
};

int checked_count(int threads) {
  if (threads < 1 || threads > kMostThreads)
    refuse("a target needs from 1 to {} threads, but got {}", kMostThreads, threads);
  return threads;
}

std::shared_ptr<const TargetState> state_on(std::shared_ptr<Threads> threads) {
  return std::make_shared<const TargetState>(TargetState{std::move(threads)});
}

}  // namespace
}  // namespace spotweld::api

namespace spotweld::cxx {

Target Target::cpu() {
  // Never destroyed, since other threads may still run while the process exits.
  static const Target* const shared = new Target(cpu(std::min(usable_cores(), api::kMostThreads)));
  return *shared;
}

Target Target::cpu(int threads) {
  return Target(api::state_on(std::make_shared<ThreadPool>(api::checked_count(threads))));
}

Target Target::cpu(int threads, ParallelFor parallel_for) {
  if (!parallel_for) api::refuse("the function that runs tasks is empty");
  return Target(api::state_on(
      std::make_shared<api::LentThreads>(api::checked_count(threads), std::move(parallel_for))));
}

Target Target::keeping(std::string_view op, Offer offer) const {
  if (!is_known_name(op))
    api::refuse("cannot keep {}: no op has that name. Name it without an overload", op);
  if (!offer) api::refuse("cannot keep {}: the offer is empty", op);
  api::TargetState state = *state_;
  state.offers.emplace(state.offers.begin(), op, std::move(offer));
  return Target(std::make_shared<const api::TargetState>(std::move(state)));
}

}  // namespace spotweld::cxx
