// The functions on elements, as LLVM instructions. Operands are all scalars or all vectors.
#pragma once
#include <span>

#include "spotweld/cpu/llvm/builder.h"
#include "spotweld/ir/fn.h"

namespace spotweld::cpu {

/// Any function that math/expand_kernel.h leaves in place. `from` is the dtype of the last operand.
Reg emit_function(Builder& b, Fn fn, DType from, DType to, std::span<const Reg> operands);

/// Combines a vector's lanes into one scalar, as a balanced tree.
Reg fold_lanes(Builder& b, Fn combine, DType dtype, Reg vector);

/// Between a dtype's form in registers and its form in memory.
Reg from_memory(Builder& b, DType dtype, Reg stored);
Reg to_memory(Builder& b, DType dtype, Reg value);

/// Between i32s that each hold two neighbouring bfloats, and the registers of those.
Reg unpack_bfloats(Builder& b, Reg pairs, bool odd);
Reg pack_bfloats(Builder& b, Reg even, Reg odd);

/// ExprKind::Pick, on a machine with full AVX-512.
Reg emit_pick(Builder& b, Reg position, std::span<Reg> table);

}  // namespace spotweld::cpu
