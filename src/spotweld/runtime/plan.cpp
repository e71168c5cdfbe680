#include "spotweld/runtime/plan.h"

namespace spotweld {
namespace {

template <typename Numbers>
std::string listed(const Numbers& numbers) {
  return to_string(Dims(numbers.begin(), numbers.end()));
}

}  // namespace

std::string to_string(const Plan& plan) {
  std::string text;
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    const auto [base, index, offset] = plan.buffers[id];
    const std::string block =
        base == Address::Base::Workspace
            ? "workspace"
            : fmt::format("{} {}", base == Address::Base::Output ? "output" : "argument", index);
    text += fmt::format("buffer {} = {} + {}\n", id, block, offset);
  }
  for (const Step& step : plan.steps) {
    text += step.name;
    if (const auto* launch = std::get_if<Launch>(&step.work)) {
      text += fmt::format(" buffers={} points={} parameters={}", listed(launch->buffers),
                          launch->pieces.points, listed(launch->parameters));
    } else if (const auto* call = std::get_if<OpaqueCall>(&step.work)) {
      text += fmt::format(" inputs={} outputs={}", listed(call->inputs), listed(call->outputs));
    }
    text += '\n';
  }
  return text;
}

}  // namespace spotweld
