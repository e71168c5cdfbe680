#include "spotweld/cpu/llvm/jit.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Object.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>

#include <atomic>
#include <mutex>

#include "spotweld/cpu/llvm/handles.h"
#include "spotweld/platform/cores.h"
#include "spotweld/platform/executable_memory.h"
#include "spotweld/platform/fork.h"
#include "spotweld/platform/memory.h"

namespace spotweld::cpu {
namespace {

/// LLVM ends the process if an allocation fails, so it starts only with this much to spare.
constexpr int64_t kWorkingBytes = int64_t{64} << 20;
constexpr int kUnloadsBetweenSweeps = 64;

void start_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
  });
}

LLVMTargetMachineRef make_generator(const Machine& machine) {
  start_llvm();
  const std::string triple =
      machine.triple.empty() ? take_message(LLVMGetDefaultTargetTriple()) : machine.triple;
  LLVMTargetRef target = nullptr;
  if (char* error = nullptr; LLVMGetTargetFromTriple(triple.c_str(), &target, &error) != 0) {
    fail(ErrorKind::Internal, "LLVM has no code generator for {}: {}", triple, take_message(error));
  }
  return LLVMCreateTargetMachine(target, triple.c_str(), machine.name.c_str(),
                                 machine.features.c_str(), LLVMCodeGenLevelDefault, LLVMRelocPIC,
                                 LLVMCodeModelSmall);
}

/// A target machine takes milliseconds to warm up and is not thread-safe, so each thread keeps one.
LLVMTargetMachineRef generator_for(const Machine& machine) {
  thread_local std::string made_for;
  thread_local Owned<LLVMTargetMachineRef> generator(nullptr, LLVMDisposeTargetMachine);
  if (std::string wanted = machine.name + machine.features + machine.triple; made_for != wanted) {
    generator.reset(make_generator(machine));
    made_for = std::move(wanted);
  }
  return generator.get();
}

/// Never destroyed: kernels may run, and be released, while the process exits.
struct Linker {
  std::mutex mutex;
  LLVMOrcLLJITRef jit = nullptr;
  int64_t unloads = 0;

  Linker() {
    start_llvm();
    expect_success(LLVMOrcCreateLLJIT(&jit, nullptr), "starting its linker");
  }

  static Linker& instance() {
    static auto* const linker = new Linker;
    return *linker;
  }
};

void unload(LLVMOrcResourceTrackerRef tracker) {
  const ForkDelay delay;
  Linker& linker = Linker::instance();
  const std::scoped_lock lock(linker.mutex);
  LLVMConsumeError(LLVMOrcResourceTrackerRemove(tracker));
  LLVMOrcReleaseResourceTracker(tracker);
  // The linker would keep every name that it has seen.
  if (++linker.unloads % kUnloadsBetweenSweeps == 0) {
    LLVMOrcSymbolStringPoolClearDeadEntries(
        LLVMOrcExecutionSessionGetSymbolStringPool(LLVMOrcLLJITGetExecutionSession(linker.jit)));
  }
}

/// The linker has one namespace, and a stored object cannot know what else will be loaded. A name
/// of the same length leaves every offset in the file as it is.
std::string rename_function(std::string& object) {
  static std::atomic<uint64_t> count;
  const std::string_view stem = kFunctionName.substr(0, kFunctionName.find('#'));
  std::string name = fmt::format("{}{:0{}x}", stem, count++, kFunctionName.size() - stem.size());
  for (size_t at = 0; (at = object.find(kFunctionName, at)) != std::string::npos;)
    object.replace(at, name.size(), name);
  return name;
}

/// The size of an ELF object's code, which is all one function.
uint64_t code_bytes(LLVMMemoryBufferRef object) {
  char* error = nullptr;
  const Owned<LLVMBinaryRef> file(LLVMCreateBinary(object, nullptr, &error), LLVMDisposeBinary);
  take_message(error);  // Linking reports it.
  if (!file) return 0;
  const Owned<LLVMSectionIteratorRef> section(LLVMObjectFileCopySectionIterator(file.get()),
                                              LLVMDisposeSectionIterator);
  for (; section && LLVMObjectFileIsSectionIteratorAtEnd(file.get(), section.get()) == 0;
       LLVMMoveToNextSection(section.get())) {
    const char* name = LLVMGetSectionName(section.get());
    if (name != nullptr && std::string_view(name) == ".text")
      return LLVMGetSectionSize(section.get());
  }
  return 0;
}

}  // namespace

Machine host_machine() {
  std::string features = take_message(LLVMGetHostCPUFeatures());
  // PyTorch's own switch, so that both can be held to the same instructions.
  if (const char* limit = std::getenv("ATEN_CPU_CAPABILITY");
      limit && limit == std::string("avx2")) {
    for (const char* wide : {"+avx512", "+avx10", "+evex512", "+amx", "+avxvnni"}) {
      for (size_t at = 0; (at = features.find(wide, at)) != std::string::npos;) features[at] = '-';
    }
  }
  Machine machine(take_message(LLVMGetHostCPUName()), std::move(features));
  machine.first_cache_bytes = cache_bytes(1).value_or(machine.first_cache_bytes);
  machine.second_cache_bytes = cache_bytes(2).value_or(machine.second_cache_bytes);
  return machine;
}

void require_room_for_llvm() { require_spare_memory(kWorkingBytes, "compile a kernel"); }

std::string compile_object(LLVMModuleRef module, const Machine& machine) {
  LLVMTargetMachineRef generator = generator_for(machine);
  const Owned<LLVMTargetDataRef> layout(LLVMCreateTargetDataLayout(generator),
                                        LLVMDisposeTargetData);
  LLVMSetTarget(module, take_message(LLVMGetTargetMachineTriple(generator)).c_str());
  LLVMSetModuleDataLayout(module, layout.get());

  // The code generator aborts the process on invalid IR.
  char* error = nullptr;
  const bool is_invalid = LLVMVerifyModule(module, LLVMReturnStatusAction, &error) != 0;
  if (const std::string message = take_message(error); is_invalid) {
    fail(ErrorKind::Internal, "a kernel's LLVM IR is invalid: {}", message);
  }
  LLVMMemoryBufferRef buffer = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(generator, module, LLVMObjectFile, &error, &buffer) !=
      0) {
    fail(ErrorKind::Internal, "LLVM failed while generating code: {}", take_message(error));
  }
  const Owned<LLVMMemoryBufferRef> object(buffer, LLVMDisposeMemoryBuffer);
  return {LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
}

LoadedFunction load_function(std::string object) {
  require_executable_memory();  // LLVM would print the cause, and report only that it failed.
  require_room_for_llvm();
  const std::string name = rename_function(object);
  Linker& linker = Linker::instance();
  std::shared_ptr<void> owner;  // Before the lock, which releasing it takes.
  const std::scoped_lock lock(linker.mutex);
  LLVMOrcResourceTrackerRef tracker =
      LLVMOrcJITDylibCreateResourceTracker(LLVMOrcLLJITGetMainJITDylib(linker.jit));
  owner = {tracker, unload};
  LLVMMemoryBufferRef copy =
      LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), name.c_str());
  const uint64_t bytes = code_bytes(copy);
  expect_success(LLVMOrcLLJITAddObjectFileWithRT(linker.jit, tracker, copy), "loading a kernel");
  LLVMOrcExecutorAddress address = 0;
  expect_success(LLVMOrcLLJITLookup(linker.jit, &address, name.c_str()), "linking a kernel");
  return {std::move(owner), static_cast<uintptr_t>(address), bytes};
}

}  // namespace spotweld::cpu
