#pragma once
#include "spotweld/kernel/kernel.h"

namespace spotweld::cpu {

/// Chooses the axes whose steps become a vector's lanes: one row axis, or one for each pass. No
/// value runs along two of them.
///
/// It estimates the instructions that each choice would take. A short axis wastes lanes, a strided
/// access needs shuffles or gathers, and a reduction along the lanes must fold them at its end.
AxisSet choose_vector_axes(const Kernel& kernel, int lanes, int64_t table_elements, bool has_masks);

/// The row axes along which a store revisits the same address. They run in order, within one task.
AxisSet serial_axes(const Kernel& kernel);

}  // namespace spotweld::cpu
