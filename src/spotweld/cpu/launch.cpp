#include "spotweld/cpu/launch.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "spotweld/cpu/llvm/jit.h"
#include "spotweld/cpu/llvm/loops.h"
#include "spotweld/kernel/analysis.h"
#include "spotweld/kernel/native_code.h"
#include "spotweld/kernel/printer.h"
#include "spotweld/kernel/symbolic.h"
#include "spotweld/math/expand_kernel.h"
#include "spotweld/platform/memory.h"
#include "spotweld/support/layout.h"

namespace spotweld::cpu {
namespace {

// The additions that are worth waking another thread for.
constexpr double kWorkPerTask = 300'000;

struct LinkedCode final : NativeCode {
  explicit LinkedCode(LoadedFunction loaded)
      : NativeCode(loaded.address, loaded.bytes), owner(std::move(loaded.owner)) {}
  std::shared_ptr<void> owner;
};

double work_of(const Kernel& kernel) {
  double work = 0;
  for (const ExprId id : live_exprs(kernel)) {
    work += kernel.volume(kernel[id].axes | kernel[id].bound) * cost_of(kernel[id]);
  }
  for (const Effect& effect : kernel.effects) work += 3 * kernel.volume(effect.axes);
  return work;
}

class CpuLaunch final : public Launch {
 public:
  CpuLaunch(Kernel kernel, const Machine& machine, const Limits& limits)
      : machine_(machine),
        schedule_(schedule_kernel(kernel, machine, limits)),
        symbolic_(make_symbolic(kernel, schedule_.vector_axes)) {
    for (const AxisId axis :
         std::span(schedule_.order).first(static_cast<size_t>(schedule_.parallel_count))) {
      line_ = kernel.axis(axis).extent;
      points_ *= line_;
      grain_ = has_axis(schedule_.vector_axes, axis)
                   ? std::max<int64_t>(schedule_.width(), kCacheLine)
                   : 1;
    }
    const int64_t lines = points_ / line_;
    const auto grains = static_cast<double>(ceil_div(line_, grain_) * lines);
    most_tasks_ =
        static_cast<int>(std::clamp(work_of(kernel) / kWorkPerTask, 1.0, std::min(grains, 4096.0)));

    const auto vector_axes = members(std::exchange(schedule_.vector_axes, 0));
    for (const AxisId axis : vector_axes)
      schedule_.vector_axes |= axis_set(symbolic_.axis_of[axis]);
    for (AxisId& axis : schedule_.order) axis = symbolic_.axis_of[axis];
    write_key();
  }

  const CacheKey& key() const override { return key_; }

  std::string compile() const override {
    return compile_object(emit(std::string(kFunctionName)).module(), machine_);
  }

  std::shared_ptr<const Code> load(std::string binary) const override {
    return std::make_shared<LinkedCode>(load_function(std::move(binary)));
  }

  void run(const Code& code, std::span<void* const> buffers, std::span<Failure> failures,
           Threads& threads) const override {
    thread_local std::vector<void*> own_buffers;
    own_buffers.clear();
    for (const BufferId id : symbolic_.buffers)
      own_buffers.push_back(buffers[static_cast<size_t>(id)]);

    const int tasks = most_tasks_ == 1 ? 1 : std::min(most_tasks_, threads.count());
    // Each task has its own local memory, with its own record of failures in front.
    const auto failure_bytes =
        round_up(std::ssize(symbolic_.failures) * int64_t{sizeof(Failure)}, kCacheLine);
    const int64_t task_bytes = failure_bytes + round_up(schedule_.local_bytes, kCacheLine);
    const Scratch scratch(task_bytes * tasks);
    const auto failures_of = [&](int task) {
      return reinterpret_cast<Failure*>(scratch.data() + task * task_bytes);
    };
    const auto function =
        std::bit_cast<KernelFunction>(static_cast<const NativeCode&>(code).address);
    auto run_task = [&, addresses = own_buffers.data()](int task) {
      std::uninitialized_value_construct_n(failures_of(task), symbolic_.failures.size());
      function(addresses, symbolic_.parameters.data(),
               scratch.data() + task * task_bytes + failure_bytes, failures_of(task),
               boundary(task, tasks), boundary(task + 1, tasks));
    };
    if (tasks == 1) {
      run_task(0);
    } else {
      threads.run(
          tasks,
          [](void* context, int task) { (*static_cast<decltype(run_task)*>(context))(task); },
          &run_task);
    }

    for (size_t number = 0; number < symbolic_.failures.size(); ++number) {
      Failure& first = failures[static_cast<size_t>(symbolic_.failures[number])];
      for (int task = 0; task < tasks && first.failed == 0; ++task)
        first = failures_of(task)[number];
    }
  }

  std::string schedule_name() const override { return std::string(schedule_.name); }

  std::string ir() const override { return to_string(symbolic_.kernel); }

  std::string source() const override {
    return take_message(LLVMPrintModuleToString(emit("kernel").module()));
  }

 private:
  Builder emit(const std::string& name) const {
    const Kernel kernel = expand_functions(symbolic_.kernel);
    require_room_for_llvm();
    Builder builder(machine_, name, kKernelSignature);
    emit_kernel(builder, kernel, schedule_);
    return builder;
  }

  void write_key() {
    key_ = {static_cast<int64_t>(machine_.digest),
            schedule_.row_count,
            schedule_.parallel_count,
            static_cast<int64_t>(schedule_.vector_axes),
            schedule_.lanes,
            schedule_.unroll,
            schedule_.blocked_sums ? 1 : 0,
            std::ssize(schedule_.order)};
    key_.insert(key_.end(), schedule_.order.begin(), schedule_.order.end());
    append_structure(symbolic_.kernel, key_);
  }

  /// Where a task begins: on a whole vector, so that tasks share no cache line and add no tail.
  int64_t boundary(int task, int tasks) const {
    if (task == 0 || task == tasks) return task == 0 ? 0 : points_;
    const int64_t point = points_ / tasks * task + points_ % tasks * task / tasks;
    return point - point % line_ % grain_;
  }

  const Machine& machine_;
  Schedule schedule_;
  SymbolicKernel symbolic_;
  CacheKey key_;
  int64_t points_ = 1;  // Of the parallel axes.
  int64_t line_ = 1;    // Of the innermost of them.
  int64_t grain_ = 1;
  int most_tasks_ = 1;
};

}  // namespace

std::unique_ptr<Launch> make_launch(Kernel kernel, const Machine& machine, const Limits& limits) {
  return std::make_unique<CpuLaunch>(std::move(kernel), machine, limits);
}

}  // namespace spotweld::cpu
