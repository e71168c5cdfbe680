#include "spotweld/cpu/scheduled_kernel.h"

#include <bit>
#include <memory>
#include <utility>

#include "spotweld/cpu/llvm/jit.h"
#include "spotweld/cpu/llvm/loops.h"
#include "spotweld/cpu/pieces.h"
#include "spotweld/cpu/tiles/emit.h"
#include "spotweld/kernel/printer.h"
#include "spotweld/kernel/symbolic.h"
#include "spotweld/kernel/verifier.h"
#include "spotweld/math/expand_kernel.h"
#include "spotweld/platform/dump.h"
#include "spotweld/platform/executable_memory.h"

namespace spotweld::cpu {
namespace {

struct LinkedCode final : NativeCode {
  explicit LinkedCode(LoadedFunction loaded)
      : NativeCode(loaded.address, loaded.bytes), owner(std::move(loaded.owner)) {}
  std::shared_ptr<void> owner;
};

/// What kernels of loops and kernels of tiles share: all but their schedule and their body.
class CpuKernel : public ScheduledKernel {
 public:
  const CacheKey& key() const override { return key_; }

  std::string compile() const override {
    if (machine_.triple.empty()) require_executable_memory();  // Before the time is spent.
    return compile_object(emit(std::string(kFunctionName)).module(), machine_);
  }

  std::shared_ptr<const Code> load(std::string binary) const override {
    return std::make_shared<LinkedCode>(load_function(std::move(binary)));
  }

  Symbol link(const Code& code) override {
    return std::bit_cast<KernelFunction>(static_cast<const NativeCode&>(code).address);
  }

  std::string ir() const override { return to_string(symbolic_.kernel); }

  std::string source() const override {
    return take_message(LLVMPrintModuleToString(emit("kernel").module()));
  }

 protected:
  CpuKernel(const Machine& machine, SymbolicKernel symbolic)
      : symbolic_(std::move(symbolic)),
        key_{static_cast<int64_t>(machine.digest)},
        machine_(machine) {
    append_structure(symbolic_.kernel, key_);
  }

  virtual void emit_body(Builder& builder, const Kernel& kernel) const = 0;

  SymbolicKernel symbolic_;
  CacheKey key_;

 private:
  Builder emit(const std::string& name) const {
    verify(symbolic_.kernel);
    const Kernel kernel = expand_functions(symbolic_.kernel, machine_.has_full_avx512());
    require_room_for_llvm();
    Builder builder(machine_, name, kKernelSignature);
    emit_body(builder, kernel);
    return builder;
  }

  const Machine& machine_;
};

class LoopKernel final : public CpuKernel {
 public:
  LoopKernel(const Kernel& kernel, Schedule schedule, const Machine& machine)
      : CpuKernel(machine, make_symbolic(kernel, schedule.vector_axes, schedule.narrow_row)),
        pieces_(pieces_of(kernel, schedule)),
        schedule_(std::move(schedule)) {
    const auto vector_axes = members(std::exchange(schedule_.vector_axes, 0));
    for (const AxisId axis : vector_axes)
      schedule_.vector_axes |= axis_set(symbolic_.axis_of[axis]);
    for (AxisId& axis : schedule_.order) axis = symbolic_.axis_of[axis];
    key_.insert(key_.end(),
                {schedule_.row_count, schedule_.parallel_count,
                 static_cast<int64_t>(schedule_.vector_axes), schedule_.lanes, schedule_.unroll,
                 schedule_.blocked_sums ? 1 : 0, schedule_.aligns_rows ? 1 : 0,
                 schedule_.pairs_bfloats ? 1 : 0, schedule_.prefetches_sparsely ? 1 : 0});
    key_.insert(key_.end(), schedule_.order.begin(), schedule_.order.end());
  }

  std::optional<Launch> launch() const override {
    return Launch{symbolic_.buffers, symbolic_.parameters, symbolic_.failures,
                  schedule_.local_bytes, pieces_};
  }

  std::string schedule_name() const override { return std::string(schedule_.name); }

 private:
  void emit_body(Builder& builder, const Kernel& kernel) const override {
    emit_kernel(builder, kernel, schedule_);
  }

  Pieces pieces_;
  Schedule schedule_;
};

class TiledKernel final : public CpuKernel {
 public:
  TiledKernel(const Kernel& kernel, TileSchedule schedule, const Machine& machine)
      : CpuKernel(machine, make_symbolic(kernel, schedule.vector_axes())),
        schedule_(std::move(schedule)) {
    schedule_.rename_axes(symbolic_.axis_of);
    schedule_.append_to(key_);
  }

  std::optional<Launch> launch() const override {
    Launch launch{
        symbolic_.buffers, symbolic_.parameters, {}, schedule_.local_bytes, schedule_.pieces};
    const auto numbers =
        std::bit_cast<std::array<int64_t, sizeof(TileNumbers) / 8>>(schedule_.numbers);
    launch.parameters.insert(launch.parameters.end(), numbers.begin(), numbers.end());
    launch.parameters.insert(launch.parameters.end(), schedule_.tables.begin(),
                             schedule_.tables.end());
    return launch;
  }

  std::string schedule_name() const override { return std::string(schedule_.name); }

 private:
  void emit_body(Builder& builder, const Kernel& kernel) const override {
    TileFrame frame(builder, kernel, schedule_, std::ssize(symbolic_.parameters));
    (schedule_.is_attention ? emit_attention : emit_products)(frame);
    LLVMBuildRetVoid(builder);
  }

  TileSchedule schedule_;
};

}  // namespace

std::unique_ptr<ScheduledKernel> make_kernel(Kernel kernel, const Machine& machine,
                                             const Limits& limits) {
  PassDump dump;
  const char* objection = nullptr;
  std::optional<TileSchedule> tiles = schedule_tiles(kernel, machine, objection);
  dump.after("try tiles", [&] {
    return tiles ? to_string(*tiles) : fmt::format("tiles decline: {}\n", objection);
  });
  if (tiles) return std::make_unique<TiledKernel>(kernel, std::move(*tiles), machine);
  Schedule schedule = schedule_kernel(kernel, machine, limits);
  return std::make_unique<LoopKernel>(kernel, std::move(schedule), machine);
}

}  // namespace spotweld::cpu
