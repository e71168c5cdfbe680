#include "spotweld/runtime/staged_executable.h"

#include <algorithm>
#include <map>
#include <utility>

#include "spotweld/ops/decompose.h"
#include "spotweld/platform/memory.h"
#include "spotweld/runtime/profiling.h"
#include "spotweld/runtime/stats.h"

namespace spotweld {
namespace {

std::vector<void*> addresses_of(const std::vector<SlotAddress>& places,
                                const std::vector<void*>& slots) {
  std::vector<void*> addresses;
  addresses.reserve(places.size());
  for (const auto [slot, offset] : places)
    addresses.push_back(static_cast<std::byte*>(slots[static_cast<size_t>(slot)]) + offset);
  return addresses;
}

}  // namespace

std::unique_ptr<StagedExecutable> StagedExecutable::compile(const Graph& graph, Target& target,
                                                            const Options& options,
                                                            std::span<const Outline> outlines) {
  std::vector<const Outline*> kept;
  std::map<const Outline*, std::unique_ptr<WholeOp>> ops;
  for (const Outline& outline : outlines) {
    const Call& call = outline.composite.call;
    std::unique_ptr<WholeOp> op = target.keep(outline.composite);
    if (op == nullptr) {
      require_decomposable(call, options);
      continue;
    }
    kept.push_back(&outline);
    ops.emplace(&outline, std::move(op));
  }
  if (kept.empty()) return nullptr;

  auto staged = std::make_unique<StagedExecutable>();
  Stages cut = cut_into_stages(graph, kept);
  staged->scratch_ = lay_out_scratch(cut);
  for (Stage& stage : cut.stages) {
    Step& step = staged->steps_.emplace_back(
        Step{Executable(stage.graph, target, options), std::move(stage.outputs)});
    if (stage.outline == nullptr) continue;
    const Composite& composite = stage.outline->composite;
    step.op = std::move(ops.at(stage.outline));
    step.op_inputs = std::move(stage.call_inputs);
    step.op_outputs = std::move(stage.call_outputs);
    step.op_report = {{std::string(name_of(composite.call))}, "whole", to_string(composite), ""};
  }
  staged->argument_count_ = static_cast<size_t>(graph.argument_count());
  return staged;
}

std::vector<void*> StagedExecutable::slots_of(const Memory& memory, void* scratch) const {
  const auto arguments = memory.arguments.first(argument_count_);
  std::vector<void*> slots(arguments.begin(), arguments.end());
  slots.insert(slots.end(), memory.outputs.begin(), memory.outputs.end());
  for (const int64_t offset : scratch_.offsets)
    slots.push_back(static_cast<std::byte*>(scratch) + offset);
  return slots;
}

void StagedExecutable::run(const Memory& memory, Threads& threads, Profiler* profiler) const {
  const Scratch scratch(scratch_.bytes);
  const std::vector<void*> slots = slots_of(memory, scratch.data());
  for (const Step& step : steps_) {
    step.kernels.run({slots, addresses_of(step.outputs, slots)}, threads, profiler);
    if (step.op == nullptr) continue;
    const ProfiledRange range(profiler, [&] { return kernel_name("whole", step.op_report.ops); });
    step.op->run(addresses_of(step.op_inputs, slots), addresses_of(step.op_outputs, slots),
                 threads);
    ++stats().launched;
  }
}

void StagedExecutable::enqueue(const Memory& memory, Queue& queue,
                               std::span<const int> host_scalars, Profiler* profiler) const {
  std::vector<int> scalars;  // A later slot is an output or a temporary.
  std::ranges::copy_if(host_scalars, std::back_inserter(scalars),
                       [&](int argument) { return std::cmp_less(argument, argument_count_); });
  for (const Step& step : steps_) {
    for (const SlotAddress input : step.op_inputs) {
      if (std::ranges::count(scalars, input.slot) == 0) continue;
      fail(ErrorKind::NotImplemented, "{} runs whole, so argument {} cannot be on the CPU",
           step.op_report.ops[0], input.slot);
    }
  }
  const std::shared_ptr<void> scratch =
      scratch_.bytes > 0 ? queue.allocate(scratch_.bytes) : nullptr;
  const std::vector<void*> slots = slots_of(memory, scratch.get());
  for (const Step& step : steps_) {
    step.kernels.submit({slots, addresses_of(step.outputs, slots)}, queue, scalars, profiler);
    if (step.op == nullptr) continue;
    const ProfiledRange range(profiler, [&] { return kernel_name("whole", step.op_report.ops); });
    step.op->enqueue(addresses_of(step.op_inputs, slots), addresses_of(step.op_outputs, slots),
                     queue);
    ++stats().launched;
  }
}

int StagedExecutable::kernel_count() const {
  int count = 0;
  for (const Step& step : steps_) count += step.kernels.kernel_count() + (step.op ? 1 : 0);
  return count;
}

int64_t StagedExecutable::temporary_bytes() const {
  int64_t most = 0;
  for (const Step& step : steps_) most = std::max(most, step.kernels.temporary_bytes());
  return scratch_.bytes + most;
}

std::vector<KernelReport> StagedExecutable::report() const {
  std::vector<KernelReport> reports;
  for (const Step& step : steps_) {
    std::ranges::move(step.kernels.report(), std::back_inserter(reports));
    if (step.op) reports.push_back(step.op_report);
  }
  return reports;
}

}  // namespace spotweld
