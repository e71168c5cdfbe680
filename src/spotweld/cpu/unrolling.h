// Loops that are unrolled before lanes are chosen, because that changes which axis suits them.
#pragma once
#include <optional>

#include "spotweld/kernel/kernel.h"

namespace spotweld::cpu {

/// This bounds a kernel's size, and so the time to compile it.
constexpr size_t kMostUnrolledExprs = 600;

/// A row that is joined from two halves, as in a rotary embedding, needs no masks if each step
/// takes whole vectors from both. Gives the length of a half, or 0.
int64_t separate_halves(Kernel& kernel, int lanes);

struct NarrowRows {
  AxisId lanes;  ///< Runs from one row to the next.
  int64_t length;
};

/// Reducing a row that fits in one vector is mostly folding its lanes. Where there are many such
/// rows, each gets a lane of its own instead, and squares of them are turned in registers.
std::optional<NarrowRows> unroll_narrow_rows(Kernel& kernel, int lanes);

}  // namespace spotweld::cpu
