#include "harness/other_machines.h"

#include <llvm-c/Object.h>
#include <llvm-c/Target.h>

#include <set>

#include "spotweld/cpu/llvm/handles.h"
#include "spotweld/cpu/target.h"
#include "spotweld/passes/pipeline.h"

namespace spotweld::test {
namespace {

using cpu::Owned;
using namespace std::string_view_literals;

struct Other {
  cpu::Machine machine;
  size_t code_at;  ///< Where an object file names its processor.
  std::string_view code;
};

const std::vector<Other>& others() {
  static const std::vector<Other> all = [] {
    std::vector<Other> found;
#if LLVM_HAS_X86_TARGET
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    const char* avx512 = "+avx2,+avx512f,+avx512bw,+avx512dq,+avx512vl";
    found.push_back({{"skylake-avx512", avx512, "x86_64-unknown-linux-gnu"}, 18, "\x3e\0"sv});
    found.push_back({{"haswell", "+avx2", "x86_64-pc-windows-msvc"}, 0, "\x64\x86"sv});
#endif
#if LLVM_HAS_AARCH64_TARGET
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    found.push_back({{"neoverse-n1", "+neon", "aarch64-unknown-linux-gnu"}, 18, "\xb7\0"sv});
#endif
    return found;
  }();
  return all;
}

/// The first that the C library lacks, or nothing. A helper from a compiler's own library, such as
/// one that converts 16-bit floats, may be missing from the process that loads the kernel.
std::string foreign_symbol(const std::string& object) {
  static const std::set<std::string_view> library{
      "sinf", "cosf",  "tanf", "sin",   "cos",    "tan",    "lgammaf",  "lgamma",
      "pow",  "hypot", "fmod", "fmodf", "memcpy", "memset", "__chkstk", "_fltused"};
  const Owned<LLVMMemoryBufferRef> buffer(
      LLVMCreateMemoryBufferWithMemoryRange(object.data(), object.size(), "", 0),
      LLVMDisposeMemoryBuffer);
  char* error = nullptr;
  const Owned<LLVMBinaryRef> file(LLVMCreateBinary(buffer.get(), nullptr, &error),
                                  LLVMDisposeBinary);
  if (!file) return cpu::take_message(error);
  const Owned<LLVMSectionIteratorRef> section(LLVMObjectFileCopySectionIterator(file.get()),
                                              LLVMDisposeSectionIterator);
  const Owned<LLVMSymbolIteratorRef> symbol(LLVMObjectFileCopySymbolIterator(file.get()),
                                            LLVMDisposeSymbolIterator);
  for (; LLVMObjectFileIsSymbolIteratorAtEnd(file.get(), symbol.get()) == 0;
       LLVMMoveToNextSymbol(symbol.get())) {
    LLVMMoveToContainingSection(section.get(), symbol.get());
    if (LLVMObjectFileIsSectionIteratorAtEnd(file.get(), section.get()) == 0) continue;
    const std::string name = LLVMGetSymbolName(symbol.get());
    const bool describes_file = name == "spotweld" || name == "@feat.00" || name == ".file";
    if (!describes_file && !library.contains(name)) return name;
  }
  return "";
}

}  // namespace

testing::AssertionResult compiles_for_other_machines(const Graph& graph) {
  for (const auto& [machine, code_at, code] : others()) {
    const auto target = make_cpu_target(machine);
    for (PlannedKernel& planned : plan_kernels(graph, target->limits(), {}).kernels) {
      const std::string object = target->schedule(std::move(planned.kernel))->compile();
      if (object.substr(code_at, code.size()) != code)
        return testing::AssertionFailure() << "the object file is not for " << machine.triple;
      if (const std::string name = foreign_symbol(object); !name.empty())
        return testing::AssertionFailure() << machine.triple << " needs " << name;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace spotweld::test
