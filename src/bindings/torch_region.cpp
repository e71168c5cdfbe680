#include "bindings/torch_region.h"

#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "bindings/casters.h"
#include "bindings/devices.h"
#include "spotweld/runtime/backward_regions.h"

namespace spotweld {
namespace {

void number_as_result(const Plan& plan, Dataflow::Tensor& tensor) {
  if (tensor.place != Dataflow::Place::Output) return;
  const auto replay = std::ranges::find(plan.replays, tensor.index, &Replay::output);
  const auto result = std::ranges::find_if(plan.returned, [&](const Returned& returned) {
    return returned.from == Returned::From::Output && returned.index == tensor.index;
  });
  if (result != plan.returned.end()) {
    tensor.index = static_cast<int>(result - plan.returned.begin());
  } else if (replay != plan.replays.end()) {
    tensor.place = Dataflow::Place::Argument;
    tensor.index = replay->argument;
  } else {
    tensor.index += static_cast<int>(plan.returned.size());
  }
}

}  // namespace

TorchRegion::TorchRegion(TorchHost& host, Program program, const Options& options,
                         std::vector<int> donated, nb::callable fallback)
    : host_(host),
      program_(std::move(program)),
      options_(options),
      donated_(std::move(donated)),
      fallback_(std::move(fallback)) {}

std::shared_ptr<const Plan> TorchRegion::plan_for(const nb::args& arguments,
                                                  std::vector<Argument>& borrowed,
                                                  Target* preview) {
  host_.require_plain_execution();
  borrowed = host_.borrow_all(arguments);
  const Residence& residence = program_.residence;
  if (preview != nullptr && residence.device == kCpu) {
    for (Argument& argument : borrowed) argument.device = preview->device();
    return Region(program_, *preview, options_, donated_).plan_for(borrowed);
  }
  if (residence.is_current && host_.current_device() != residence.device)
    fail(ErrorKind::Unsupported, "the current device has changed since the program was compiled");
  if (!region_) region_.emplace(program_, target_for(residence.device), options_, donated_);
  return region_->plan_for(borrowed);
}

void TorchRegion::anticipate(const nb::list& examples) {
  if (program_.residence.device != kCpu) return;
  std::deque<std::tuple<DType, Dims, Dims, bool>> tensors;
  std::vector<Argument> arguments;
  for (const nb::handle example : examples) {
    if (nb::isinstance<nb::tuple>(example)) {
      const auto& [dtype, sizes, strides, needs_gradient] =
          tensors.emplace_back(nb::cast<decltype(tensors)::value_type>(example));
      arguments.push_back(
          {.dtype = dtype, .sizes = sizes, .strides = strides, .needs_gradient = needs_gradient});
    } else if (const auto number = scalar_of(example)) {
      arguments.push_back({.is_tensor = false, .number = *number});
    } else {
      return;
    }
  }
  if (!region_) region_.emplace(program_, target_for(kCpu), options_, donated_);
  region_->anticipate(arguments);
}

nb::object TorchRegion::run(const nb::args& arguments) {
  std::vector<Argument> borrowed;
  std::shared_ptr<const Plan> plan;
  try {
    plan = plan_for(arguments, borrowed);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Unsupported) throw;
    return fallback_(error.what(), *arguments);
  }
  return launcher_.launch(std::move(plan), arguments, borrowed);
}

std::vector<KernelReport> TorchRegion::report(Target* preview, const nb::args& arguments) {
  std::vector<Argument> borrowed;
  const std::shared_ptr<const Plan> plan = plan_for(arguments, borrowed, preview);
  std::vector<KernelReport> reports = plan->executable.report();
  for (KernelReport& report : reports) {
    for (auto* tensors : {&report.flow.reads, &report.flow.writes}) {
      for (Dataflow::Tensor& tensor : *tensors) number_as_result(*plan, tensor);
    }
  }
  return reports;
}

std::vector<KernelReport> TorchRegion::report_backward(Target* preview, const nb::args& arguments) {
  std::vector<Argument> borrowed;
  const std::shared_ptr<const Plan> plan = plan_for(arguments, borrowed, preview);
  return spotweld::report_backward(*plan, borrowed);
}

}  // namespace spotweld
