#include "spotweld/cpu/launch.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

#include "spotweld/cpu/llvm/jit.h"
#include "spotweld/cpu/llvm/loops.h"
#include "spotweld/cpu/pieces.h"
#include "spotweld/kernel/native_code.h"
#include "spotweld/kernel/printer.h"
#include "spotweld/kernel/symbolic.h"
#include "spotweld/math/expand_kernel.h"
#include "spotweld/platform/executable_memory.h"
#include "spotweld/platform/memory.h"
#include "spotweld/support/layout.h"

namespace spotweld::cpu {
namespace {

struct LinkedCode final : NativeCode {
  explicit LinkedCode(LoadedFunction loaded)
      : NativeCode(loaded.address, loaded.bytes), owner(std::move(loaded.owner)) {}
  std::shared_ptr<void> owner;
};

class CpuLaunch final : public Launch {
 public:
  CpuLaunch(Kernel kernel, const Machine& machine, const Limits& limits)
      : machine_(machine),
        schedule_(schedule_kernel(kernel, machine, limits)),
        pieces_(kernel, schedule_),
        symbolic_(make_symbolic(kernel, schedule_.vector_axes, schedule_.narrow_row)) {
    const auto vector_axes = members(std::exchange(schedule_.vector_axes, 0));
    for (const AxisId axis : vector_axes)
      schedule_.vector_axes |= axis_set(symbolic_.axis_of[axis]);
    for (AxisId& axis : schedule_.order) axis = symbolic_.axis_of[axis];
    write_key();
  }

  const CacheKey& key() const override { return key_; }

  std::string compile() const override {
    if (machine_.triple.empty()) require_executable_memory();  // Before the time is spent.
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

    const int most = pieces_.most_tasks();
    const int tasks = most == 1 ? 1 : std::min(most, threads.count());
    const int each = pieces_.for_each_of(tasks);
    const int pieces = tasks * each;
    // Each task has its progress and its local memory. Each piece has its own record of failures,
    // so that the first is reported whichever task met it.
    const int64_t local_bytes = round_up(schedule_.local_bytes, kCacheLine);
    const int64_t records = std::ssize(symbolic_.failures);
    const Scratch scratch(tasks * (int64_t{sizeof(Progress)} + local_bytes) +
                          pieces * records * int64_t{sizeof(Failure)});
    const std::span progress(reinterpret_cast<Progress*>(scratch.data()),
                             static_cast<size_t>(tasks));
    std::byte* const locals = scratch.data() + progress.size_bytes();
    auto* const found = reinterpret_cast<Failure*>(locals + tasks * local_bytes);
    std::ranges::uninitialized_value_construct(progress);
    std::uninitialized_value_construct_n(found, pieces * records);

    const auto function =
        std::bit_cast<KernelFunction>(static_cast<const NativeCode&>(code).address);
    auto run_task = [&, addresses = own_buffers.data()](int task) {
      take_pieces(progress, task, each, [&](int piece) {
        function(addresses, symbolic_.parameters.data(), locals + task * local_bytes,
                 found + piece * records, pieces_.start(piece, pieces),
                 pieces_.start(piece + 1, pieces));
      });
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
      for (int piece = 0; piece < pieces && first.failed == 0; ++piece)
        first = (found + piece * records)[number];
    }
  }

  std::string schedule_name() const override { return std::string(schedule_.name); }

  std::string ir() const override { return to_string(symbolic_.kernel); }

  std::string source() const override {
    return take_message(LLVMPrintModuleToString(emit("kernel").module()));
  }

 private:
  Builder emit(const std::string& name) const {
    const Kernel kernel = expand_functions(symbolic_.kernel, machine_.has_full_avx512());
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
            schedule_.aligns_rows ? 1 : 0,
            schedule_.pairs_bfloats ? 1 : 0,
            schedule_.prefetches_sparsely ? 1 : 0,
            std::ssize(schedule_.order)};
    key_.insert(key_.end(), schedule_.order.begin(), schedule_.order.end());
    append_structure(symbolic_.kernel, key_);
  }

  const Machine& machine_;
  Schedule schedule_;
  Pieces pieces_;
  SymbolicKernel symbolic_;
  CacheKey key_;
};

}  // namespace

std::unique_ptr<Launch> make_launch(Kernel kernel, const Machine& machine, const Limits& limits) {
  return std::make_unique<CpuLaunch>(std::move(kernel), machine, limits);
}

}  // namespace spotweld::cpu
