#pragma once
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "spotweld/ir/graph.h"
#include "spotweld/kernel/target.h"
#include "spotweld/ops/composite.h"
#include "spotweld/passes/dataflow.h"
#include "spotweld/support/options.h"

namespace spotweld {

class Profiler;  // In runtime/profiling.h.

struct OutputSpec {
  DType dtype;
  Layout layout;
  /// The donated argument that holds it after a run, if it needs no memory of its own.
  int argument = Result::kFresh;
};

/// What `explain` shows of one kernel.
struct KernelReport {
  std::vector<std::string> ops;  ///< The user's ops that it computes, in program order.
  std::string schedule;
  std::string ir;                      ///< The kernel IR, as scheduled.
  std::string source;                  ///< What the target's compiler was given.
  std::vector<GridReport> grids = {};  ///< Its launches, on an accelerator.
  Traffic traffic = {};                ///< Zeros unless the target counts it.
  Dataflow flow = {};
};

/// A graph, compiled: kernels to launch in order. Any number of threads may run it at once.
class Executable {
 public:
  /// The target is offered the `outlines`, and runs those that it keeps whole.
  Executable(const Graph& graph, Target& target, const Options& options = {},
             std::span<const Donation> donations = {}, std::span<const Outline> outlines = {});
  ~Executable();
  Executable(Executable&&) noexcept;
  Executable& operator=(Executable&&) noexcept;

  /// What the caller allocates for each run.
  const std::vector<OutputSpec>& outputs() const;

  DeviceId device() const;

  /// On the CPU. Throws if a check fails; no argument has been written then.
  /// If it writes to no argument, it calls `poll` between kernels, which may throw to end the run.
  void run(const Memory& memory, Threads& threads, Profiler* profiler = nullptr,
           const std::function<void()>& poll = {}) const;

  /// On an accelerator, without waiting. `host_scalars` are the arguments that are one element in
  /// the CPU's memory. They are read before this returns, and cannot be written.
  ///
  /// A check that fails stops nothing: its error comes from a later call on the device, before that
  /// call does anything. With `Options::synchronize`, errors are as they are from `run`.
  void enqueue(const Memory& memory, Queue& queue, std::span<const int> host_scalars = {},
               Profiler* profiler = nullptr) const;
  /// What `enqueue` does first, for a caller whose preparations have effects of their own.
  static void raise_earlier_failures(Queue& queue);

  int kernel_count() const;
  /// The memory that a run needs, beyond its outputs, for values passed between kernels.
  int64_t temporary_bytes() const;
  std::vector<KernelReport> report() const;

 private:
  friend class StagedExecutable;

  /// `enqueue`, once that has found nothing to refuse.
  void submit(const Memory& memory, Queue& queue, std::span<const int> host_scalars,
              Profiler* profiler) const;

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spotweld
