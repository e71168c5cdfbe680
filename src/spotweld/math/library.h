#pragma once
#include <span>

#include "spotweld/kernel/kernel.h"

namespace spotweld::math {

/// `fn` by the platform's maths library, for every element.
inline Expr by_library(Fn fn, std::span<const Expr> operands) {
  Kernel& kernel = operands[0].kernel();
  return kernel.library(fn, kernel.constant(true), operands[0], operands);
}

/// fn(x) by the platform's maths library where `rare` holds, and `usual` elsewhere.
inline Expr by_library_where(Expr rare, Fn fn, Expr x, Expr usual) {
  return x.kernel().library(fn, rare, usual, {&x, 1});
}

}  // namespace spotweld::math
