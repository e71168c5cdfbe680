#include "spotweld/export/object.h"

#include <llvm-c/IRReader.h>
#include <llvm-c/Linker.h>
#include <llvm-c/Target.h>

#include <mutex>

#include "spotweld/cpu/llvm/jit.h"
#include "spotweld/export/driver.h"
#include "spotweld/export/header.h"
#include "spotweld/platform/memory.h"

namespace spotweld::aot {
namespace {

using cpu::Builder;
using cpu::Reg;

/// Windows has a large frame touched page by page, and each toolchain names that function its own
/// way. This one takes the frame's size in RAX, and changes no register.
constexpr std::string_view kStackProbe = R"(
  .text
spotweld.probe:
  pushq %rcx
  xorl %ecx, %ecx
1:
  addq $4096, %rcx
  cmpq %rax, %rcx
  cmovaq %rax, %rcx
  negq %rcx
  testb %al, 16(%rsp,%rcx)
  negq %rcx
  cmpq %rax, %rcx
  jb 1b
  popq %rcx
  retq
)";

void start_generators() {
  static std::once_flag once;
  std::call_once(once, [] {
#ifdef SPOTWELD_LLVM_X86
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
#endif
#ifdef SPOTWELD_LLVM_AArch64
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
#endif
  });
}

template <typename Visit>
void for_each_definition(LLVMModuleRef module, Visit visit) {
  for (Reg each = LLVMGetFirstFunction(module); each != nullptr; each = LLVMGetNextFunction(each)) {
    if (LLVMIsDeclaration(each) == 0) visit(each);
  }
}

Reg link_kernel(Builder& b, const std::string& source, const Processor& processor, size_t number) {
  LLVMModuleRef module = nullptr;
  char* error = nullptr;
  if (LLVMParseIRInContext(
          LLVMGetModuleContext(b.module()),
          LLVMCreateMemoryBufferWithMemoryRangeCopy(source.data(), source.size(), "kernel"),
          &module, &error) != 0)
    fail(ErrorKind::Internal, "LLVM cannot read a kernel: {}", cpu::take_message(error));
  for_each_definition(module, [&](Reg function) {
    LLVMAddTargetDependentFunctionAttr(function, "target-cpu", processor.machine.name.c_str());
    LLVMAddTargetDependentFunctionAttr(function, "tune-cpu", processor.tuning.c_str());
    LLVMAddTargetDependentFunctionAttr(function, "target-features",
                                       processor.machine.features.c_str());
  });
  const std::string name = fmt::format("spotweld.{}.{}", processor.name, number);
  LLVMSetValueName2(LLVMGetNamedFunction(module, "kernel"), name.data(), name.size());
  ensure(LLVMLinkModules2(b.module(), module) == 0, "kernels link");
  Reg kernel = LLVMGetNamedFunction(b.module(), name.c_str());
  LLVMSetLinkage(kernel, LLVMInternalLinkage);
  return kernel;
}

}  // namespace

Built build_object(const Model& model, const Request& wanted, Threads& threads) {
  if (wanted.most_threads < 1) fail(ErrorKind::Value, "an object needs at least 1 thread");
  Request request = wanted;
  request.name = identifier_for(wanted.name);
  const Platform platform =
      find_platform(request.platform, request.cpu, model.options.quantized_bits != 0);
  const Image image = make_image(model, request, platform, threads);

  start_generators();
  // LLVM copies the weights as it writes them out.
  require_spare_memory(4 * std::ssize(image.weights), "write the object");
  cpu::require_room_for_llvm();
  Builder b(platform.oldest);
  std::vector<Reg> kernels;
  for (const auto& [source, processor] : image.kernels)
    kernels.push_back(link_kernel(b, source, platform.processors[processor], kernels.size()));
  emit_driver(b, image, request.name, platform, std::move(kernels));
  if (platform.is_windows()) {
    LLVMSetModuleInlineAsm2(b.module(), kStackProbe.data(), kStackProbe.size());
    for_each_definition(b.module(), [](Reg function) {
      LLVMAddTargetDependentFunctionAttr(function, "probe-stack", "spotweld.probe");
    });
  }

  Built built{cpu::compile_object(b.module(), platform.oldest),
              write_header(model, image, request.name),
              {},
              {},
              std::ssize(image.weights),
              image.workspace_bytes};
  for (const Entry& entry : image.entries) built.functions.push_back(entry.function);
  for (const Processor& processor : platform.processors) built.processors.push_back(processor.name);
  return built;
}

}  // namespace spotweld::aot
