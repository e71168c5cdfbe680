// Runs a plan. Any number of threads may run one at once.
#pragma once
#include <functional>
#include <span>

#include "spotweld/runtime/profiler.h"
#include "spotweld/runtime/symbols.h"
#include "spotweld/support/addresses.h"

namespace spotweld {

/// On the CPU. Throws if a check or an opaque call fails; no argument has been written then.
/// If the plan writes to no argument, it calls `poll` between steps, which may throw to end the
/// run.
void run_plan(const Plan& plan, std::span<const Symbol> symbols, const Memory& memory,
              Threads& threads, Profiler* profiler = nullptr,
              const std::function<void()>& poll = {});

/// Where a plan runs on an accelerator.
struct DeviceRun {
  Queue& queue;
  /// The arguments that are one element in the CPU's memory. They are read before `enqueue_plan`
  /// returns, and cannot be written.
  std::span<const int> host_scalars;
  Failure* failures;  ///< One for each check, where the queue looks for them.
  bool synchronizes;  ///< Wait for the device, so that errors are as they are from `run_plan`.
};

/// On an accelerator, without waiting. A check that fails stops nothing: its error comes from a
/// later call on the device, before that call does anything.
void enqueue_plan(const Plan& plan, std::span<const Symbol> symbols, const Memory& memory,
                  const DeviceRun& device, Profiler* profiler = nullptr);

/// What `enqueue_plan` does first, for a caller whose preparations have effects of their own.
void raise_earlier_failures(Queue& queue);

}  // namespace spotweld
