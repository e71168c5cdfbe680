// Changes to a kernel that keep what it computes. Scheduling is no more than these substitutions.
#pragma once
#include <functional>
#include <vector>

#include "spotweld/kernel/kernel.h"
#include "spotweld/support/layout.h"
#include "spotweld/support/table.h"

namespace spotweld {

/// Gives the replacement of expression `id`. `node` is a copy of it whose inputs are replaced.
using Rule = std::function<Expr(ExprId id, ExprNode node)>;

/// Applies `rule` to each live expression, inputs first. The old ones stay behind, dead
/// unless they are an axis's limit.
void rewrite(Kernel& kernel, const Rule& rule);

/// A copy of `source` with only its live expressions and axes, each made by `rule` in `copy`. An
/// axis is copied as it is. Gives each old axis's new number.
Table<AxisId> copy_kernel(const Kernel& source, Kernel& copy, const Rule& rule);

/// Drops dead expressions and axes, and numbers the others afresh.
Kernel compact(const Kernel& kernel);

/// The same, but numbered by structure alone: kernels that were built in different steps can then
/// share code.
Kernel canonical(const Kernel& kernel);

/// Joins each pair of axes that every access walks as one.
///
///   x[64 * i + j], i < 8, j < 64  ->  x[k], k < 512
void merge_axes(Kernel& kernel);

/// Replaces a plain axis by a nest of them, outermost first, in which all but the first have the
/// given extents. The last block of each is cut short. From the second on, they are powers of two.
std::vector<AxisId> split_axis(Kernel& kernel, AxisId axis, const Dims& inner_extents);

/// Replaces the loop over a plain axis by one copy of its body for each step.
void unroll_axis(Kernel& kernel, AxisId axis);

/// Makes each step of the loop over a plain axis of even extent do one in each of its halves.
void unroll_halves(Kernel& kernel, AxisId axis);

/// Makes each step of the loop over a plain axis do `factor` of them, which divides its extent.
void unroll_by(Kernel& kernel, AxisId axis, int64_t factor);

}  // namespace spotweld
