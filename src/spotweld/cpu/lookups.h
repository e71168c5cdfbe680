// Loads and additions whose addresses are computed point by point: gathers and scatters.
#pragma once
#include <optional>

#include "spotweld/kernel/kernel.h"

namespace spotweld::cpu {

/// Unrolls the short loops over the places that one point reads or adds to.
void unroll_taps(Kernel& kernel);

/// Where points read rows of channels and store planes, unrolls as many channels as a lane can load
/// at once. Gives the axis that the lanes must then run along.
std::optional<AxisId> unroll_channels(Kernel& kernel);

/// The axes on which the addresses of the lookups depend that vary along `lanes`.
AxisSet point_axes(const Kernel& kernel, AxisId lanes);

/// Whether a step adds to several places, or each lane reads several of its own. Their addresses
/// leave no registers for a second vector.
bool has_taps(const Kernel& kernel, AxisSet vector_axes);

/// The work, in additions, that depends on `lanes` and on no axis outside `points`.
int work_per_point(const Kernel& kernel, AxisSet points, AxisId lanes);

/// Lets each lane fetch neighbouring elements with one load, where a vector has `lanes` of them.
/// They are those of a lookup, or else of a `narrow_row` of that length.
///
///   x[p], x[p + 1]  ->  pair = x[p], 2 at once;  the neighbour 1 after pair
void join_neighbours(Kernel& kernel, AxisSet vector_axes, int lanes, int64_t narrow_row);

}  // namespace spotweld::cpu
