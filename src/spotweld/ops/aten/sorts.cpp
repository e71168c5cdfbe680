// Sorts, and searches in what is sorted.
#include <numeric>

#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

/// Integers in the same order. Every NaN is greatest, and the two zeros are equal.
Value keys_of(const Tensor& x) {
  const DType dtype = byte_size(x.dtype()) == 8 ? DType::I64 : DType::I32;
  if (!is_float(x.dtype())) return x.value(dtype);
  const Value number = cast(x.value(), compute_dtype(x.dtype()));
  const Scalar highest = Scalar::highest(dtype);
  const Value size = bitcast(number, dtype) & highest;
  return select(is_nan(number), highest, select(bitcast(number, dtype) < 0, -size, size));
}

/// The first `count` elements of the first operand along `dim`, in order, and their positions.
Results first_in_order(const OpCall& op, size_t dim, int64_t count, bool descends, bool is_stable) {
  const Tensor x = op.tensor(0);
  Graph& graph = op.graph();
  op.require_cpu();
  if (x.rank() == 0)
    return {op.result(x.value(), x.dtype()), op.result(graph.constant(0), DType::I64)};
  Dims order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[dim], order.back());
  const Value keys = permute(descends ? ~keys_of(x) : keys_of(x), order);
  Dims sizes = keys.sizes();
  sizes.back() = count;
  const Value found =
      permute(graph.add({prim::Sort{is_stable}, DType::I64, sizes, {keys.id()}}), order);
  sizes = found.sizes();
  std::vector<Value> where;
  where.reserve(x.rank());
  for (size_t d = 0; d < x.rank(); ++d)
    where.push_back(d == dim ? found : positions(graph, sizes, d));
  const Value values =
      found.count() == 0 ? slice(x.value(), dim, 0, count) : gather(x.value(), where);
  const Dims strides = op.name() != "topk" ? copy_strides(x.layout()) : contiguous_strides(sizes);
  return {op.result(values, x.dtype(), strides), op.result(found, DType::I64, strides)};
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
  return first_in_order(op, dim, x.rank() == 0 ? 1 : x.size(dim), descends, is_stable);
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
  return first_in_order(op, dim, count, op.flag(3), false);
}

/// A binary search, unrolled. (…, …, out_int32, right)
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
  Graph& graph = op.graph();
  const int64_t length = sorted.sizes().back();
  std::vector<Value> where(sorted.rank());
  for (size_t d = 0; d + 1 < sorted.rank(); ++d) where[d] = positions(graph, wanted.sizes(), d);
  const Value x = wanted.operand(dtype);
  Value low = graph.constant(0, wanted.sizes());
  Value high = graph.constant(length, wanted.sizes());
  for (auto left = static_cast<uint64_t>(length); left > 0 && wanted.count() > 0; left /= 2) {
    const Value middle = where.back() = (low + high) >> 1;
    const Value met = gather(sorted.operand(dtype), where);
    const Value stays_below = (is_right ? met > x : met >= x) | eq(low, high);
    low = select(stays_below, low, middle + 1);
    high = select(stays_below, middle, high);
  }
  return op.result(low, op.flag(2) ? DType::I32 : DType::I64);
}

Tensor searchsorted(const OpCall& op) {
  if (op.has(5)) fail(ErrorKind::Unsupported, "kernels take no sorter");
  const bool is_right = op.has(4) ? op.text(4) == "right" : op.flag(3);
  if (op.has(4) && !is_right && (op.text(4) != "left" || op.flag(3)))
    reject("side must be left or right, and agree with right, but is {}", op.text(4));
  return search(op, op.tensor(0), op.tensor(1), is_right);
}

Tensor bucketize(const OpCall& op) {
  if (op.tensor(1).rank() != 1)
    reject("the boundaries are {}, not a vector", to_string(op.tensor(1)));
  return search(op, op.tensor(1), op.tensor(0), op.flag(3));
}

}  // namespace

void add_sorts(Table& table) {
  table.add({"sort", "sort.stable"}, sort);
  table.add({"argsort", "argsort.stable"}, [](const OpCall& op) { return sort(op).tensors[1]; });
  table.add({"topk"}, topk);
  table.add({"searchsorted.Tensor"}, searchsorted);
  table.add({"bucketize.Tensor"}, bucketize);
}

}  // namespace spotweld::ops
