#pragma once
#include <span>

#include "spotweld/cpu/llvm/builder.h"
#include "spotweld/ir/fn.h"

namespace spotweld::cpu {

/// See ExprKind::Library. A whole vector takes the function's path in math/rare_paths.h.
Reg emit_rare_path(Builder& b, Fn fn, DType dtype, std::span<const Reg> operands);

}  // namespace spotweld::cpu
