#pragma once
#include <cstddef>
#include <string_view>

#include "spotweld/cpu/llvm/builder.h"
#include "spotweld/cpu/schedule.h"

namespace spotweld::cpu {

/// Runs the points `begin` to `end` of the parallel axes, counted in row-major order.
using KernelFunction = void (*)(void* const* buffers, const int64_t* parameters, std::byte* local,
                                Failure* failures, int64_t begin, int64_t end);
constexpr std::string_view kKernelSignature = "ppppii";

/// Writes the body of a KernelFunction for a symbolic kernel whose functions are expanded.
void emit_kernel(Builder& b, const Kernel& kernel, const Schedule& schedule);

}  // namespace spotweld::cpu
