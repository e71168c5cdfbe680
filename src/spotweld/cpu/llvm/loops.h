#pragma once
#include <cstddef>
#include <string_view>

#include "spotweld/cpu/llvm/builder.h"
#include "spotweld/cpu/schedule.h"

namespace spotweld::cpu {

/// That of a KernelFunction.
constexpr std::string_view kKernelSignature = "ppppii";

/// Writes the body of a KernelFunction for a symbolic kernel whose functions are expanded.
void emit_kernel(Builder& b, const Kernel& kernel, const Schedule& schedule);

}  // namespace spotweld::cpu
