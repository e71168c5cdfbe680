#pragma once
#include <memory>

#include "spotweld/kernel/target.h"

namespace spotweld {

/// How many kernels the process keeps loaded, beyond those that a plan still uses.
constexpr size_t kMostKernels = 4096;

/// The second level of the cache: machine code by a kernel's structure, in memory and then on disk.
/// New sizes and numbers, the same layer met again, and the next process find their code here.
/// Threads that ask for one kernel at once compile it once.
std::shared_ptr<const Code> code_for(const Compilable& kernel);

/// Lets another thread start on what `code_for` will soon be asked. An error waits until then. The
/// kernel's target must last until then too, or until `finish_compiling`.
void compile_ahead(const std::shared_ptr<const Compilable>& kernel);

/// Returns when no such work is left. The process must not exit before.
void finish_compiling();

}  // namespace spotweld
