#include "spotweld/ops/sorting.h"

#include <numeric>

#include "spotweld/ir/builder.h"
#include "spotweld/ops/promotion.h"

namespace spotweld::ops {
namespace {

/// Integers in the same order.
Value keys_of(const Tensor& x) {
  const DType dtype = byte_size(x.dtype()) == 8 ? DType::I64 : DType::I32;
  if (!is_float(x.dtype())) return x.value(dtype);
  const Value number = cast(x.value(), compute_dtype(x.dtype()));
  const Scalar highest = Scalar::highest(dtype);
  const Value size = bitcast(number, dtype) & highest;
  return select(is_nan(number), highest, select(bitcast(number, dtype) < 0, -size, size));
}

}  // namespace

Value positions_in_order(const OpCall& op, const Tensor& x, size_t dim, int64_t count,
                         Order order) {
  op.require_cpu();
  Dims swapped(x.rank());
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped[dim], swapped.back());
  const Value keys = permute(order.descends ? ~keys_of(x) : keys_of(x), swapped);
  Dims sizes = keys.sizes();
  sizes.back() = count;
  return permute(op.graph().add({prim::Sort{order.is_stable}, DType::I64, sizes, {keys.id()}}),
                 swapped);
}

}  // namespace spotweld::ops
