#pragma once
#include <span>

#include "spotweld/kernel/kernel.h"

namespace spotweld {

/// A transcendental function of f32 or f64 operands, in plain arithmetic that any target
/// vectorises.
Expr expand_transcendental(Fn fn, std::span<const Expr> operands);

}  // namespace spotweld
