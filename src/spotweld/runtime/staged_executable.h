#pragma once
#include <memory>
#include <span>
#include <vector>

#include "spotweld/kernel/target.h"
#include "spotweld/runtime/executable.h"
#include "spotweld/runtime/stage_scratch.h"
#include "spotweld/runtime/stages.h"

namespace spotweld {

/// Generated kernels and a target's whole ops, in turns.
class StagedExecutable {
 public:
  /// Null if the target keeps none of the outlined calls. Throws Unsupported if it declines one
  /// that `options` forbid decomposing.
  static std::unique_ptr<StagedExecutable> compile(const Graph& graph, Target& target,
                                                   const Options& options,
                                                   std::span<const Outline> outlines);

  void run(const Memory& memory, Threads& threads, Profiler* profiler) const;
  void enqueue(const Memory& memory, Queue& queue, std::span<const int> host_scalars,
               Profiler* profiler) const;

  int kernel_count() const;
  int64_t temporary_bytes() const;
  std::vector<KernelReport> report() const;

 private:
  struct Step {
    Executable kernels;
    std::vector<SlotAddress> outputs;
    std::unique_ptr<WholeOp> op = {};
    std::vector<SlotAddress> op_inputs = {};
    std::vector<SlotAddress> op_outputs = {};
    KernelReport op_report = {};
  };

  std::vector<void*> slots_of(const Memory& memory, void* scratch) const;

  std::vector<Step> steps_;
  size_t argument_count_ = 0;
  StageScratch scratch_;
};

}  // namespace spotweld
