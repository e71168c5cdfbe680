// What old x86 processors have no instruction for. LLVM would call a library for each element,
// which is slow, and which an object file could not count on.
#pragma once
#include "spotweld/cpu/llvm/builder.h"
#include "spotweld/ir/fn.h"

namespace spotweld::cpu {

/// x * y + z. It differs from a fused one only in rare cases of double rounding.
Reg emulate_fma(Builder& b, DType dtype, Reg x, Reg y, Reg z);

/// Round, Floor, Ceil or Trunc.
Reg emulate_rounding(Builder& b, Fn fn, DType dtype, Reg x);

/// Between the bits of a float16, as an i16, and a float32.
Reg emulate_widening(Builder& b, Reg half);
Reg emulate_narrowing(Builder& b, Reg single);

}  // namespace spotweld::cpu
