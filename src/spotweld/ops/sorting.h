#pragma once
#include "spotweld/ops/op_call.h"

namespace spotweld::ops {

struct Order {
  bool descends = false;
  bool is_stable = false;  ///< Otherwise equal elements are in the order of eager's unstable sort.
};

/// The positions of the first `count` elements along `dim`, in order. Every NaN is greatest, and
/// the two zeros are equal. `x` has a dimension. Only the CPU sorts.
Value positions_in_order(const OpCall& op, const Tensor& x, size_t dim, int64_t count, Order order);

}  // namespace spotweld::ops
