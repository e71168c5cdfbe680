// Questions that passes and schedules ask about a kernel.
#pragma once
#include <optional>
#include <vector>

#include "spotweld/kernel/kernel.h"

namespace spotweld {

/// The expressions that some effect needs, inputs first.
std::vector<ExprId> live_exprs(const Kernel& kernel);
std::vector<ExprId> live_exprs(const Kernel& kernel, ExprKind kind);

/// The axes that some effect or expression runs over.
AxisSet used_axes(const Kernel& kernel);

/// The axes whose loops enclose everything else. Each point of them is a row, and each loop nest
/// inside a row is a pass. In a pointwise kernel a row is one element.
AxisSet row_axes(const Kernel& kernel);

/// The axes whose limits are loaded. Their extents are only upper bounds, and may be far too high.
AxisSet segment_axes(const Kernel& kernel);

/// How many effects add to memory, as a scatter's do.
int64_t count_adds(const Kernel& kernel);

/// The axes along which a kernel may add to one address twice. No two tasks may share them.
AxisSet colliding_axes(const Kernel& kernel);

/// Whether a pass needs the result of an earlier one, as softmax needs its maximum.
bool revisits_rows(const Kernel& kernel);

/// How far `index` moves with one step along `axis`; nothing if that varies.
std::optional<int64_t> stride_along(const Kernel& kernel, const Index& index, AxisId axis);

/// Whether an axis may be split or unrolled: it has no limit, and no limit reads it.
bool is_plain(const Kernel& kernel, AxisId axis);

/// A load or a store.
struct Access {
  Index index;
  DType dtype;
  AxisSet axes;
  ExprId load;  ///< kNoExpr for a store.
};

std::vector<Access> accesses(const Kernel& kernel);

/// The axes from the largest stride to the smallest, as most of the kernel's bytes have them.
std::vector<AxisId> memory_order(const Kernel& kernel);

/// The work of evaluating one expression once, in additions, without its inputs.
int cost_of(const ExprNode& node);

/// The exponential, if `sum` adds one to the constant 1, as every sigmoid does. Else kNoExpr.
ExprId exp_added_to_one(const Kernel& kernel, ExprId sum);

}  // namespace spotweld
