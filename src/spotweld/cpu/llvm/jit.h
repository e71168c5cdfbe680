#pragma once
#include <llvm-c/Core.h>

#include <memory>
#include <string>
#include <string_view>

#include "spotweld/cpu/machine.h"

namespace spotweld::cpu {

/// Throws if memory is so short that LLVM might end the process. Call it before making a module.
void require_room_for_llvm();

/// Verifies a module and generates its object file. No IR pass runs: the IR is already vectorised,
/// unrolled and hoisted, and the passes would double the time for no gain.
std::string compile_object(LLVMModuleRef module, const Machine& machine);

/// An object file, linked into this process until the last owner lets go.
struct LoadedFunction {
  std::shared_ptr<void> owner;
  uintptr_t address;
  uint64_t bytes;
};

/// The name of the one function in every object file. Loading fills in a number of its own.
constexpr std::string_view kFunctionName = "spotweld_kernel_################";

LoadedFunction load_function(std::string object);

}  // namespace spotweld::cpu
