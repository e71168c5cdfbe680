#pragma once
#include <llvm-c/Core.h>

#include <memory>
#include <string>

#include "spotweld/cpu/machine.h"

namespace spotweld::cpu {

/// Verifies a module and generates its object file. No IR pass runs: the IR is already vectorised,
/// unrolled and hoisted, and the passes would double the time for no gain.
std::string compile_object(LLVMModuleRef module, const Machine& machine);

/// An object file, linked into this process until the last owner lets go.
struct LoadedFunction {
  std::shared_ptr<void> owner;
  uintptr_t address;
};

/// `name` must be unique among the functions that are loaded.
LoadedFunction load_function(const std::string& object, const std::string& name);

}  // namespace spotweld::cpu
