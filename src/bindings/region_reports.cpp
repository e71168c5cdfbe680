#include "bindings/region_reports.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "spotweld/compiler/backward_regions.h"

namespace spotweld {
namespace {

void number_as_result(const Specialization& plan, Dataflow::Edge& tensor) {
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

void report_launch(nb::handle explainer, const Program& program, const Specialization& plan,
                   std::span<const Argument> arguments) {
  std::vector<KernelReport> forward = plan.executable.report();
  for (KernelReport& report : forward) {
    if (report.origin >= 0 && report.origin < std::ssize(program.calls))
      report.location = program.calls[report.origin].location;
    std::erase_if(report.flow.reads, [&](const Dataflow::Edge& tensor) {
      return tensor.place == Dataflow::Place::Argument &&
             (std::ranges::count(plan.numbers, tensor.index) > 0 ||
              (!plan.frozen.graphs.empty() && tensor.index >= program.argument_count));
    });
    for (auto* tensors : {&report.flow.reads, &report.flow.writes}) {
      for (Dataflow::Edge& tensor : *tensors) number_as_result(plan, tensor);
    }
  }
  const bool plans_backward = nb::cast<bool>(explainer.attr("plans_backward"));
  explainer.attr("launch")(
      forward, plans_backward ? report_backward(plan, arguments) : std::vector<KernelReport>());
}

void report_fallback(nb::handle explainer, std::span<const Call> calls, const std::string& reason) {
  for (const Call& call : calls) explainer.attr("fallback")(name_of(call), reason);
}

}  // namespace spotweld
