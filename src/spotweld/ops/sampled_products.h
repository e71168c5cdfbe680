#pragma once
#include "spotweld/ops/op_call.h"
#include "spotweld/ops/program.h"

namespace spotweld::ops {

/// If the frame's last tensor is a few elements of a product or of an outer sum, and the program
/// has no other use for the rest, computes only those. This comes before autodiff, so that
/// gradients cost as little.
///
///   f(u @ v)[i, j]  ->  f(sum(u[i] * v[:, j]))
void sample_last_tensor(Frame& frame, const Program& program);

}  // namespace spotweld::ops
