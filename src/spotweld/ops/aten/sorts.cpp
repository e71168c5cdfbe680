// Sorts, and searches in what is sorted.
#include <algorithm>

#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/selection.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/sorting.h"

namespace spotweld::ops {
namespace {

/// The first `count` elements of the first operand along `dim`, in order, and their positions.
Results first_in_order(const OpCall& op, size_t dim, int64_t count, Order order) {
  const Tensor x = op.tensor(0);
  op.require_cpu();
  if (x.rank() == 0)
    return {op.result(x.value(), x.dtype()), op.result(op.graph().constant(0), DType::I64)};
  const Value found = positions_in_order(op, x, dim, count, order);
  const Dims strides =
      op.name() != "topk" ? copy_strides(x.layout()) : contiguous_strides(found.sizes());
  // As in eager, the derivative then reads the indices, and not the input that they came from.
  const Tensor indices = op.result(found, DType::I64, strides);
  const Value values = found.count() == 0 ? slice(x.value(), dim, 0, count)
                                          : gather(x.value(), positions_with(indices.value(), dim));
  return {op.result(values, x.dtype(), strides), indices};
}

/// (self, [stable,] dim, descending)
Results sort(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const size_t dim = wrap_dim(op.integer(op.operand_count() - 2), x.rank());
  const bool descends = op.flag(op.operand_count() - 1);
  // Eager sorts a long vector of integers by their digits, which is stable.
  const bool is_by_digits = x.rank() == 1 && x.count() >= 32768 && !descends &&
                            !is_float(x.dtype()) && x.dtype() != DType::Bool;
  const bool is_stable = is_by_digits || (op.operand_count() == 4 && op.flag(1));
  const bool has_ties = !is_float(x.dtype()) || is_half(x.dtype());
  if (is_by_digits || (has_ties && !is_stable && x.count() > 65536))
    op.decline("PyTorch sorts so many such elements faster");
  return first_in_order(op, dim, x.rank() == 0 ? 1 : x.size(dim), {descends, is_stable});
}

/// (self, k, dim, largest, sorted)
Results topk(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const size_t dim = wrap_dim(op.integer(2), x.rank());
  const int64_t count = op.integer(1);
  if (count < 0 || count > (x.rank() == 0 ? 1 : x.size(dim)))
    reject("cannot take {} elements along dimension {} of {}", count, dim, to_string(x));
  if (x.dtype() == DType::Bool || (x.rank() == 0 && count == 0))
    fail(ErrorKind::Unsupported, "eager may not take {}", to_string(x));
  if (!op.flag(4) || (x.rank() > 0 && count > 1 && count == x.size(dim)))
    op.decline("its results could be in another order than PyTorch's");
  return first_in_order(op, dim, count, {.descends = op.flag(3)});
}

/// Where each of `wanted` would go in its row of `sorted`. It is a binary search, unrolled.
Value insertion_points(Value sorted, Value wanted, bool is_right) {
  const int64_t length = sorted.sizes().back();
  Value low = sorted.graph().constant(0, wanted.sizes());
  Value high = sorted.graph().constant(length, wanted.sizes());
  for (auto left = static_cast<uint64_t>(length); left > 0 && wanted.count() > 0; left /= 2) {
    const Value middle = (low + high) >> 1;
    const Value met =
        gather(sorted, sorted.rank() == 1 ? std::vector{middle}
                                          : positions_with(middle, sorted.rank() - 1));
    const Value stays_below = (is_right ? met > wanted : met >= wanted) | eq(low, high);
    low = select(stays_below, low, middle + 1);
    high = select(stays_below, middle, high);
  }
  return low;
}

/// (…, …, out_int32, right)
Tensor search(const OpCall& op, const Tensor& sorted, const Tensor& wanted, bool is_right) {
  if (sorted.rank() == 0 ||
      (sorted.rank() > 1 &&
       !std::equal(sorted.sizes().begin(), sorted.sizes().end() - 1, wanted.sizes().begin(),
                   wanted.sizes().end() - std::min<size_t>(wanted.rank(), 1)))) {
    reject("cannot search {} for {}: it must be a vector, or have the same leading sizes",
           to_string(sorted), to_string(wanted));
  }
  const DType dtype = common_dtype({sorted, wanted}, op.default_dtype());
  if (dtype == DType::Bool) fail(ErrorKind::Unsupported, "eager may not take bools");
  return op.result(insertion_points(sorted.operand(dtype), wanted.operand(dtype), is_right),
                   op.flag(2) ? DType::I32 : DType::I64);
}

Tensor in_order_of(const OpCall& op, const Tensor& x, const Tensor& sorter) {
  if (sorter.dtype() != DType::I64 || sorter.sizes() != x.sizes())
    reject("the sorter must be i64 with the sizes of {}, but is {}", to_string(x),
           to_string(sorter));
  if (x.rank() == 0 || x.count() == 0) return x;
  return op.result(select_along(op, x, x.rank() - 1, sorter).read(x.value()), x.dtype());
}

Tensor searchsorted(const OpCall& op) {
  const bool is_right = op.has(4) ? op.text(4) == "right" : op.flag(3);
  if (op.has(4) && !is_right && (op.text(4) != "left" || op.flag(3)))
    reject("side must be left or right, and agree with right, but is {}", op.text(4));
  const Tensor sorted = op.has(5) ? in_order_of(op, op.tensor(0), op.tensor(5)) : op.tensor(0);
  return search(op, sorted, op.tensor(1), is_right);
}

Tensor bucketize(const OpCall& op) {
  if (op.tensor(1).rank() != 1)
    reject("the boundaries are {}, not a vector", to_string(op.tensor(1)));
  return search(op, op.tensor(1), op.tensor(0), op.flag(3));
}

/// (elements, test_elements, assume_unique, invert). A large set is sorted, and then searched.
Tensor is_in(const OpCall& op) {
  constexpr int64_t kMostCompared = 64;
  const Tensor x = op.tensor(0);
  const Tensor given = op.tensor(1);
  if (x.dtype() == DType::Bool || given.dtype() == DType::Bool) reject("it does not take bools");
  if (x.dtype() != given.dtype() && !given.is_number())
    fail(ErrorKind::Unsupported, "eager's routes differ on mixed dtypes");
  const DType dtype = common_dtype({x, given}, op.default_dtype());
  const Value wanted = x.operand(dtype);
  const Value set = reshape(given.operand(dtype), {given.count()});
  Value found;
  if (set.count() <= kMostCompared || x.count() <= 1) {
    const DimSet last = dim_set(x.rank());
    found = squeeze(reduce(Fn::Or, eq(unsqueeze(wanted, x.rank()), set), last), last);
  } else {
    const Tensor numbers = op.result(set, set.dtype());
    const Value sorted =
        gather(set, {positions_in_order(op, numbers, 0, set.count(), {.is_stable = true})});
    // The search would take a NaN, at the end, for less than anything.
    const Value ordered = select(is_nan(sorted), Scalar::highest(set.dtype()), sorted);
    const Value at = minimum(insertion_points(ordered, wanted, false), set.count() - 1);
    found = eq(gather(sorted, {at}), wanted);
  }
  return op.result(op.flag(3) ? ~found : found, DType::Bool);
}

}  // namespace

void add_sorts(Table& table) {
  table.add({"sort", "sort.stable"}, sort);
  table.add({"argsort", "argsort.stable"}, [](const OpCall& op) { return sort(op).tensors[1]; });
  table.add({"topk"}, topk);
  table.add({"searchsorted.Tensor", "searchsorted.Scalar"}, searchsorted);
  table.add({"bucketize.Tensor"}, bucketize);
  table.add({"isin.Tensor_Tensor", "isin.Tensor_Scalar"}, is_in);
}

}  // namespace spotweld::ops
