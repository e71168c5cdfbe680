#include "spotweld/cpu/suitability.h"

#include "spotweld/platform/executable_memory.h"

namespace spotweld::cpu {

std::optional<std::string> objection_to_kernels(const Machine& machine) {
  // The maths functions' bounds need a multiply-add that rounds once. Without the instruction, LLVM
  // calls the C library for each element. Only on x86 is it optional.
  if (machine.is_x86 && !machine.has("fma") && !machine.has("fma4")) {
    return "this processor has no fused multiply-add (FMA), or a virtual machine hides it, and "
           "without that kernels are very slow";
  }
  return objection_to_executable_memory();
}

}  // namespace spotweld::cpu
