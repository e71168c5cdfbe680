#include "spotweld/export/processors.h"

#include <llvm-c/TargetMachine.h>

#include <algorithm>

namespace spotweld::aot {
namespace {

using cpu::Builder;
using cpu::Reg;

constexpr uint32_t bits(std::initializer_list<int> numbers) {
  uint32_t set = 0;
  for (const int number : numbers) set |= uint32_t{1} << number;
  return set;
}

constexpr int kSavesState = 27;  // OSXSAVE

std::vector<Processor> x86_processors(const std::string& triple) {
  const std::string avx2 =
      "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+popcnt,+avx,+avx2,+fma,+f16c,+bmi,+bmi2";
  const std::string avx512 = avx2 + ",+avx512f,+avx512dq,+avx512cd,+avx512bw,+avx512vl";
  constexpr uint32_t kLeaf1 = bits({0, 9, 12, 19, 20, 23, kSavesState, 28, 29});
  constexpr uint32_t kLeaf7 = bits({3, 5, 8});
  std::vector<Processor> processors{
      {"avx512",
       {"x86-64", avx512, triple},
       "icelake-server",
       {kLeaf1, kLeaf7 | bits({16, 17, 28, 30, 31}), bits({1, 2, 5, 6, 7})}},
      {"avx2", {"x86-64", avx2, triple}, "skylake", {kLeaf1, kLeaf7, bits({1, 2})}},
      {"baseline", {"x86-64", "+sse2", triple}, "generic"}};
  processors[0].machine.second_cache_bytes = 1 << 20;
  return processors;
}

std::string this_platform() {
  const std::string triple = cpu::take_message(LLVMGetDefaultTargetTriple());
  const auto has = [&](const char* part) { return triple.find(part) != std::string::npos; };
  if (has("linux") && (has("x86_64") || has("aarch64")))
    return has("x86_64") ? "linux-x64" : "linux-arm64";
  return has("windows") && has("x86_64") ? "windows-x64" : triple;
}

/// Runs an instruction that takes two registers, and gives the four that CPUID fills.
Reg ask_processor(Builder& b, const std::string& instruction, int64_t eax) {
  std::array<cpu::Type, 4> words{};
  words.fill(b.integer(32));
  cpu::Type result = LLVMStructTypeInContext(LLVMGetModuleContext(b.module()), words.data(), 4, 0);
  const std::string registers = "={ax},={bx},={cx},={dx},0,2";
  Reg code = LLVMGetInlineAsm(LLVMFunctionType(result, words.data(), 2, 0), instruction.data(),
                              instruction.size(), registers.data(), registers.size(), 1, 0,
                              LLVMInlineAsmDialectATT, 0);
  return b.call(code, {b.resize(b.i64(eax), words[0]), LLVMConstNull(words[0])}, result);
}

}  // namespace

Platform find_platform(const std::string& wanted, const std::string& cpu, bool is_quantized) {
  const std::string name = wanted.empty() ? this_platform() : wanted;
  std::vector<Processor> processors;
  if (name == "linux-x64") {
    processors = x86_processors("x86_64-unknown-linux-gnu");
  } else if (name == "windows-x64") {
    processors = x86_processors("x86_64-w64-windows-gnu");
  } else if (name == "linux-arm64") {
    processors = {{"baseline", {"generic", "+neon", "aarch64-unknown-linux-gnu"}, "generic"}};
  } else {
    fail(ErrorKind::Value, "cannot build for {}: the platforms are {}", name,
         "linux-x64, linux-arm64 and windows-x64");
  }
  if (processors[0].machine.has_avx512 && (is_quantized || cpu == "avx512vnni")) {
    Processor vnni = processors[0];
    vnni.name += "vnni";
    vnni.machine = {vnni.machine.name, vnni.machine.features + ",+avx512vnni", vnni.machine.triple};
    vnni.machine.second_cache_bytes = processors[0].machine.second_cache_bytes;
    vnni.needs[3] = bits({11});
    processors.insert(processors.begin(), vnni);
  }
  Platform platform{processors.back().machine, processors};
  if (cpu == "all") return platform;
  if (cpu == "native" && name == this_platform()) {
    const cpu::Machine host = cpu::host_machine();
    Processor own = *std::ranges::find(processors, host.vector_bytes, [](const Processor& each) {
      return each.machine.vector_bytes;
    });
    own = {cpu, host, host.name, {own.needs[0], own.needs[1], own.needs[2]}};
    own.machine.triple = platform.oldest.triple;
    platform.processors = {own};
    return platform;
  }
  std::erase_if(platform.processors, [&](const Processor& each) { return each.name != cpu; });
  if (!platform.processors.empty()) return platform;
  std::string names = name == this_platform() ? "all, native" : "all";
  for (const Processor& each : processors) names += ", " + each.name;
  fail(ErrorKind::Value, "cannot build for the processor {}: {} has {}", cpu, name, names);
}

Reg emit_detection(Builder& b, const Platform& platform) {
  if (!platform.oldest.is_x86) return b.i64(0);
  const auto word = [&](const char* instruction, int64_t eax, unsigned number) {
    return b.resize(LLVMBuildExtractValue(b, ask_processor(b, instruction, eax), number, ""),
                    b.integer(64), false);
  };
  const auto has_all = [&](Reg found, uint32_t needs) {
    return b.compare(LLVMIntEQ, b.bit_and(found, b.i64(needs)), b.i64(needs));
  };
  Reg leaf1 = word("cpuid", 1, 2);
  Reg leaf7 = b.select(b.less(word("cpuid", 0, 0), b.i64(7)), b.i64(0), word("cpuid", 7, 1));
  Reg leaf7_more = word("cpuid", 7, 2);
  Reg state = b.i64(0);
  b.branch(has_all(leaf1, bits({kSavesState})), {&state}, [&] { state = word("xgetbv", 0, 0); });
  Reg choice = b.i64(std::ssize(platform.processors));
  for (int64_t i = std::ssize(platform.processors) - 1; i >= 0; --i) {
    const auto& needs = platform.processors[i].needs;
    Reg suits = b.bit_and(b.bit_and(has_all(leaf1, needs[0]), has_all(leaf7, needs[1])),
                          b.bit_and(has_all(state, needs[2]), has_all(leaf7_more, needs[3])));
    choice = b.select(suits, b.i64(i), choice);
  }
  return choice;
}

}  // namespace spotweld::aot
