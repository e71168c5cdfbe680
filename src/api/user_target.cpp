#include "api/user_target.h"

#include <algorithm>

#include "api/access.h"
#include "spotweld/cpu/target.h"

namespace spotweld::api {
namespace {

class UserKernel final : public Callee {
 public:
  UserKernel(cxx::Kernel kernel, TypedCall call)
      : kernel_(std::move(kernel)), call_(std::move(call)) {}

  void run(std::span<void* const> inputs, std::span<void* const> outputs,
           Threads& /*threads*/) const override {
    kernel_(Access::call({call_, true, inputs, outputs}));
  }

 private:
  cxx::Kernel kernel_;
  TypedCall call_;
};

}  // namespace

Limits UserTarget::limits() const { return cpu_target().limits(); }

std::unique_ptr<ScheduledKernel> UserTarget::schedule(Kernel kernel) const {
  return cpu_target().schedule(std::move(kernel));
}

std::unique_ptr<Callee> UserTarget::routine(const Graph& graph, const Node& node) const {
  return cpu_target().routine(graph, node);
}

bool UserTarget::provides(std::string_view op) const {
  return std::ranges::any_of(state_.offers, [&](const auto& offer) { return offer.first == op; });
}

std::unique_ptr<Callee> UserTarget::provide(TypedCall& call) const {
  for (auto* tensors : {&call.inputs, &call.outputs}) {
    for (TensorType& x : *tensors) x.layout = Layout::contiguous(x.layout.sizes);
  }
  for (const auto& [op, offer] : state_.offers) {
    if (op != name_of(call.call)) continue;
    if (cxx::Kernel kernel = offer(Access::call({call})))
      return std::make_unique<UserKernel>(std::move(kernel), call);
  }
  return nullptr;
}

}  // namespace spotweld::api
