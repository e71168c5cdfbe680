#include "spotweld/compiler/backward_regions.h"

#include <algorithm>

#include "spotweld/ir/reproducer.h"

namespace spotweld {
namespace {

using autodiff::Port;

Decomposed lower_backward(const autodiff::Backward& backward, std::span<const ArgumentSpec> specs) {
  std::vector<std::optional<autodiff::BackwardArgument>> arguments(specs.size());
  for (size_t i = 0; i < specs.size(); ++i) {
    if (const auto* tensor = std::get_if<TensorSpec>(&specs[i])) {
      arguments[i] = {tensor->dtype, tensor->layout, tensor->needs_gradient};
    }
  }
  autodiff::BackwardGraph pass = autodiff::instantiate(backward, arguments);
  Decomposed decomposed{std::move(pass.graph), {}, {}};
  decomposed.boundary = std::move(pass.boundary);
  for (const std::optional<Port>& port : pass.gradients) {
    using enum Returned::From;
    const bool is_output = port && port->side == Port::Side::Output;
    decomposed.returned.push_back(port ? Returned{is_output ? Output : Argument, port->index, {}}
                                       : Returned{Nowhere, 0, {}});
  }
  return decomposed;
}

}  // namespace

std::vector<PlannedRecord> plan_backward(Decomposed& forward, std::span<const Donation> donations,
                                         Target& target, const Options& options) {
  std::vector<PlannedRecord> planned;
  std::vector<autodiff::Record> records = with_reproducer(
      forward.graph, [] { return "differentiating"; },
      [&] { return autodiff::differentiate(forward.graph, forward.boundary); });
  for (autodiff::Record& record : records) {
    std::vector<int> expendable;
    for (int i = 0; i < std::ssize(record.saved); ++i) {
      const auto [port, is_tracked, is_exclusive] = record.saved[i];
      const bool is_ours = port.side == Port::Side::Output ||
                           std::ranges::count(donations, port.index, &Donation::argument) > 0;
      if (is_exclusive && is_ours) expendable.push_back(i);
    }
    const Region::GraphSource lower = [backward =
                                           record.backward](std::span<const ArgumentSpec> specs) {
      return lower_backward(backward, specs);
    };
    const auto keeping = std::make_shared<Region>(lower, target, options, std::vector<int>());
    planned.push_back({std::move(record), keeping,
                       expendable.empty()
                           ? keeping
                           : std::make_shared<Region>(lower, target, options, expendable)});
  }
  return planned;
}

std::vector<KernelReport> report_backward(const Specialization& plan,
                                          std::span<const Argument> arguments) {
  const auto like = [&](Port port) -> Argument {
    if (port.side == Port::Side::Argument) {
      const Argument& argument = arguments[port.index];
      return {.dtype = argument.dtype,
              .sizes = argument.sizes,
              .strides = argument.strides,
              .device = argument.device};
    }
    const OutputSpec& output = plan.executable.outputs()[port.index];
    return {.dtype = output.dtype,
            .sizes = output.layout.sizes,
            .strides = output.layout.strides,
            .device = plan.executable.device()};
  };
  std::vector<KernelReport> reports;
  for (auto planned = plan.records.rbegin(); planned != plan.records.rend(); ++planned) {
    const autodiff::Record& record = planned->record;
    std::vector<Argument> given;
    for (const autodiff::Saved& saved : record.saved) given.push_back(like(saved.port));
    for (const int output : record.outputs) given.push_back(like({Port::Side::Output, output}));
    given.resize(record.saved.size() + record.backward.cotangent_slots.size(),
                 {.is_tensor = false});
    std::ranges::move(planned->last_backward->plan_for(given)->executable.report(),
                      std::back_inserter(reports));
  }
  return reports;
}

}  // namespace spotweld
