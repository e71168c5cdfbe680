#include "spotweld/cpu/peak.h"

#include <bit>
#include <chrono>

#include "spotweld/cpu/llvm/builder.h"
#include "spotweld/cpu/llvm/functions.h"
#include "spotweld/cpu/llvm/jit.h"

namespace spotweld::cpu {

double measure_peak_flops(Threads& threads) {
  constexpr int kTotals = 12;  // Enough to hide the latency.
  constexpr int64_t kSteps = 1'000'000;
  constexpr int kRounds = 15;
  const Machine machine = host_machine();
  const int lanes = machine.vector_bytes / 4;
  require_room_for_llvm();
  Builder b(machine, std::string(kFunctionName), "p");
  Type vector = LLVMVectorType(b.memory_type(DType::F32), static_cast<unsigned>(lanes));
  const auto slot = [&](int i) { return b.offset(vector, b.argument(0), b.i64(i)); };
  Reg factor = b.load(vector, slot(kTotals));
  std::array<Reg, kTotals> totals{};
  Variables variables;
  for (int i = 0; i < kTotals; ++i) variables.push_back(&(totals.at(i) = b.load(vector, slot(i))));
  b.repeat(b.i64(kSteps), variables, [&](Reg /*step*/) {
    for (Reg& total : totals)
      total = emit_function(b, Fn::Fma, DType::F32, DType::F32, std::array{factor, factor, total});
  });
  for (int i = 0; i < kTotals; ++i) b.store(totals.at(i), slot(i));
  LLVMBuildRetVoid(b);
  LoadedFunction loaded = load_function(compile_object(b.module(), machine));

  const auto work = [](void* context, int /*task*/) {
    std::array<float, size_t{16} * (kTotals + 1)> numbers{};
    numbers.fill(0.001F);
    std::bit_cast<void (*)(float*)>(static_cast<LoadedFunction*>(context)->address)(numbers.data());
  };
  const int count = threads.count();
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    threads.run(count, work, &loaded);
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return 2.0 * kSteps * kTotals * lanes * count / best.count();
}

}  // namespace spotweld::cpu
