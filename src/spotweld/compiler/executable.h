#pragma once
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "spotweld/ir/graph.h"
#include "spotweld/kernel/target.h"
#include "spotweld/ops/typed_call.h"
#include "spotweld/passes/dataflow.h"
#include "spotweld/runtime/run.h"
#include "spotweld/support/options.h"

namespace spotweld {

/// What `explain` shows of one kernel.
struct KernelReport {
  std::vector<std::string> ops;  ///< The user's ops that it computes, in program order.
  std::string schedule;
  std::string ir;                      ///< The kernel IR, as scheduled.
  std::string source;                  ///< What the target's compiler was given.
  std::vector<GridReport> grids = {};  ///< Its launches, on an accelerator.
  Traffic traffic = {};                ///< Zeros unless the target counts it.
  Dataflow flow = {};
  int origin = -1;            ///< That of its contraction, or else of its first op.
  std::string location = {};  ///< Of that op, if the host has filled it in.
  double flops = 0;           ///< Of its contractions.
  int64_t bytes = 0;          ///< Of the tensors that it reads and writes.
  int tasks = 1;              ///< How many threads it can keep busy, on the CPU.
};

/// A graph, compiled: its plan, linked to the code of each step. Any number of threads may run it
/// at once.
class Executable {
 public:
  /// Those of the `offers` that the target takes become opaque calls.
  Executable(const Graph& graph, Target& target, const Options& options = {},
             std::span<const Donation> donations = {}, std::span<const Offer> offers = {});
  ~Executable();
  Executable(Executable&&) noexcept;
  Executable& operator=(Executable&&) noexcept;

  const Plan& plan() const;
  std::span<const Symbol> symbols() const;

  /// What the caller allocates for each run.
  const std::vector<OutputSpec>& outputs() const { return plan().outputs; }
  DeviceId device() const { return plan().device; }
  int kernel_count() const { return static_cast<int>(plan().steps.size()); }
  int64_t temporary_bytes() const { return plan().workspace_bytes; }

  /// See run_plan.
  void run(const Memory& memory, Threads& threads, Profiler* profiler = nullptr,
           const std::function<void()>& poll = {}) const;
  /// See enqueue_plan.
  void enqueue(const Memory& memory, Queue& queue, std::span<const int> host_scalars = {},
               Profiler* profiler = nullptr) const;

  std::vector<KernelReport> report() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spotweld
