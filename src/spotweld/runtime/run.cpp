#include "spotweld/runtime/run.h"

#include <algorithm>
#include <utility>

#include "spotweld/platform/memory.h"
#include "spotweld/runtime/launch.h"
#include "spotweld/runtime/stats.h"

namespace spotweld {
namespace {

constexpr size_t kStepsOfAModel = 16;

/// A loop stands for many steps.
bool is_a_model(const Plan& plan) {
  const auto is_loop = [](const Step& step) { return step.name.starts_with("loop["); };
  return plan.steps.size() >= kStepsOfAModel || std::ranges::any_of(plan.steps, is_loop);
}

using Addresses = SmallVector<void*, 32>;

Addresses resolve(const Plan& plan, const Memory& memory, void* workspace) {
  Addresses addresses;
  addresses.reserve(plan.buffers.size());
  for (const auto [base, index, offset] : plan.buffers) {
    const auto at = static_cast<size_t>(index);
    void* start = base == Address::Base::Argument ? memory.arguments[at]
                  : base == Address::Base::Output ? memory.outputs[at]
                                                  : workspace;
    addresses.push_back(static_cast<std::byte*>(start) + offset);
  }
  return addresses;
}

Addresses pick(const std::vector<int>& buffers, const Addresses& all) {
  Addresses picked;
  for (const int buffer : buffers) picked.push_back(all[static_cast<size_t>(buffer)]);
  return picked;
}

/// Throws if the plan would write to one of these arguments, or hand it to an opaque call.
SmallVector<int, 4> buffers_of(std::span<const int> host_scalars, const Plan& plan) {
  for (const int argument : host_scalars) {
    if (std::ranges::count(plan.written_arguments, argument) > 0)
      fail(ErrorKind::Value, "argument {} is written, so it cannot be on the CPU", argument);
  }
  SmallVector<int, 4> buffers;
  for (int id = 0; id < std::ssize(plan.buffers) && !host_scalars.empty(); ++id) {
    const auto [base, index, offset] = plan.buffers[id];
    if (base != Address::Base::Argument || std::ranges::count(host_scalars, index) == 0) continue;
    buffers.push_back(id);
    for (const Step& step : plan.steps) {
      const auto* call = std::get_if<OpaqueCall>(&step.work);
      if (call != nullptr && std::ranges::count(call->inputs, id) > 0)
        fail(ErrorKind::NotImplemented, "{} cannot take argument {} from the CPU", step.name,
             index);
    }
  }
  return buffers;
}

}  // namespace

void run_plan(const Plan& plan, std::span<const Symbol> symbols, const Memory& memory,
              Threads& threads, Profiler* profiler, const std::function<void()>& poll) {
  if (plan.device != kCpu)
    fail(ErrorKind::Value,
         "this was compiled for an accelerator, so it takes a queue: use enqueue");
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    if (plan.outputs[i].argument == OutputSpec::kFresh)
      prefer_huge_pages(memory.outputs[i], plan.outputs[i].written_bytes);
  }
  const Scratch workspace(plan.workspace_bytes, is_a_model(plan));
  const Addresses addresses = resolve(plan, memory, workspace.data());
  std::vector<Failure> failures(plan.checks.size());
  int settled = 0;
  for (size_t at = 0; at < plan.steps.size(); ++at) {
    const Step& step = plan.steps[at];
    if (poll && at > 0 && plan.written_arguments.empty()) poll();
    const ProfiledRange range(profiler, [&] { return step.name; });
    if (const auto* call = std::get_if<OpaqueCall>(&step.work)) {
      std::get<const Callee*>(symbols[at])
          ->run(pick(call->inputs, addresses), pick(call->outputs, addresses), threads);
    } else {
      const auto& launch = std::get<Launch>(step.work);
      run_launch(launch, std::get<KernelFunction>(symbols[at]), pick(launch.buffers, addresses),
                 failures, threads);
    }
    stats().launched.fetch_add(1, std::memory_order_relaxed);
    for (; settled < step.settled_checks; ++settled) {
      if (failures[settled].failed != 0) plan.checks[settled].raise(failures[settled].element);
    }
  }
}

void enqueue_plan(const Plan& plan, std::span<const Symbol> symbols, const Memory& memory,
                  const DeviceRun& device, Profiler* profiler) {
  if (plan.device == kCpu)
    fail(ErrorKind::Value, "this was compiled for the CPU, so it takes threads: use run");
  Queue& queue = device.queue;
  const SmallVector<int, 4> host_scalars = buffers_of(device.host_scalars, plan);
  if (device.synchronizes) queue.wait();
  raise_earlier_failures(queue);

  const std::shared_ptr<void> workspace =
      plan.workspace_bytes > 0 ? queue.allocate(plan.workspace_bytes) : nullptr;
  const Addresses addresses = resolve(plan, memory, workspace.get());
  const Submission submission{
      addresses, host_scalars, device.failures,
      static_cast<std::byte*>(workspace.get()) + plan.kernel_scratch_offset};
  int settled = 0;
  const auto settle = [&](int checks) {
    if (!device.synchronizes || std::exchange(settled, checks) == checks) return;
    queue.wait();
    queue.raise_failures();
  };
  for (size_t at = 0; at < plan.steps.size(); ++at) {
    const Step& step = plan.steps[at];
    const ProfiledRange range(profiler, [&] { return step.name; });
    if (const auto* call = std::get_if<OpaqueCall>(&step.work)) {
      settle(step.settled_checks);
      std::get<const Callee*>(symbols[at])
          ->enqueue(pick(call->inputs, addresses), pick(call->outputs, addresses), queue);
    } else {
      std::get<const DeviceKernel*>(symbols[at])->enqueue(submission, queue);
    }
    stats().launched.fetch_add(1, std::memory_order_relaxed);
    if (step.settled_checks == std::ssize(plan.checks)) settle(step.settled_checks);
  }
  if (device.synchronizes) queue.wait();
}

void raise_earlier_failures(Queue& queue) {
  try {
    queue.raise_failures();
  } catch (const Error& error) {
    fail(error.kind(),
         "{}\n  An earlier call on this device failed that check. With the option synchronize, the "
         "call itself raises.",
         error.what());
  }
}

}  // namespace spotweld
