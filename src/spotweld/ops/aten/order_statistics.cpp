// Medians and quantiles. Each sorts its rows, and reads them at the ranks that it wants.
#include <algorithm>
#include <numeric>

#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/selection.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/sorting.h"

namespace spotweld::ops {
namespace {

bool skips_nans(const OpCall& op) { return op.name().starts_with("nan"); }

Value count_numbers(Value x, size_t dim) { return sum(cast(~is_nan(x), DType::I64), dim_set(dim)); }

Value pick(Value x, Value index, size_t dim) { return gather(x, positions_with(index, dim)); }

/// The position that eager gives for a row of nothing but NaNs. It depends on how the standard
/// library selects among elements that have no order.
int64_t first_of_unordered(int64_t length) {
  std::vector<int64_t> all(length);
  std::iota(all.begin(), all.end(), 0);
  std::nth_element(all.begin(), all.begin(), all.end(), [](int64_t, int64_t) { return false; });
  return all.front();
}

/// Of the lower middle element. Unless NaNs are skipped, a row's first NaN is its median.
Value position_of_median(const OpCall& op, const Tensor& x, size_t dim) {
  const int64_t length = x.size(dim);
  if (x.dtype() == DType::I64 && length > 65536) op.decline("PyTorch is faster on so many i64");
  const int64_t middle = (length - 1) / 2;
  const Value order = positions_in_order(op, x, dim, middle + 1, {.is_stable = true});
  const Value usual = slice(order, dim, middle, 1);
  if (!is_float(x.dtype())) return usual;
  if (skips_nans(op)) {
    const Value count = count_numbers(x.operand(), dim);
    const int64_t otherwise = op.has(1) ? first_of_unordered(length) : 0;
    return select(count > 0, pick(order, maximum(count - 1, 0) >> 1, dim), otherwise);
  }
  const Value own = positions(op.graph(), x.sizes(), dim);
  const Value first_nan = reduce(Fn::Min, select(is_nan(x.operand()), own, length), dim_set(dim));
  return select(first_nan < length, first_nan, usual);
}

/// Elements that equal the median share its gradient.
Tensor median_of_all(const OpCall& op) {
  const Tensor x = reshaped(op.tensor(0), {op.tensor(0).count()});
  require_dtype(x.dtype(), Takes::Numbers);
  if (x.count() == 0) fail(ErrorKind::Unsupported, "the input is empty");
  const auto rule = [](Value grad, Value all, Value y) {
    const Value wins = select(is_nan(y), is_nan(all), eq(all, y));
    return select(wins, grad / sum(cast(wins, all.dtype()), dim_set(0)), 0);
  };
  const Value median = pick(x.operand(), position_of_median(op, x, 0), 0);
  return op.result(squeeze(with_derivative(median, x.operand(), rule), dim_set(0)), x.dtype());
}

/// (self, dim, keepdim)
Results median_along(const OpCall& op) {
  const Tensor x = at_least_vector(op.tensor(0));
  const size_t dim = wrap_dim(op.integer(1), x.rank());
  require_dtype(x.dtype(), Takes::Numbers);
  if (x.size(dim) == 0)
    fail(ErrorKind::Index, "cannot reduce {} over a dimension of size 0", to_string(x));
  if (x.count() == 0) fail(ErrorKind::Unsupported, "the input is empty");
  const DimSet dropped = op.flag(2) && op.tensor(0).rank() > 0 ? 0 : dim_set(dim);
  const Value position = position_of_median(op, x, dim);
  const Tensor indices = op.result(squeeze(position, dropped), DType::I64);
  const Value median = pick(x.value(), reshape(indices.value(), position.sizes()), dim);
  return {op.result(squeeze(median, dropped), x.dtype()), indices};
}

/// A vector of the fractions, in f64 but rounded to the input's dtype.
Value fractions_of(const OpCall& op) {
  const DType dtype = op.tensor(0).dtype();
  if (!op.is_tensor(1)) {
    if (!(op.real(1) >= 0 && op.real(1) <= 1))
      reject("q must be between 0 and 1, but is {}", op.real(1));
    return op.graph().constant(Scalar(op.real(1)).to(dtype).to(DType::F64), {1});
  }
  const Tensor given = op.tensor(1);
  require_same_dtype(op.tensor(0), given);
  if (given.rank() > 1) reject("q must be a number or a vector, but is {}", to_string(given));
  if (given.count() == 0) fail(ErrorKind::Unsupported, "q is empty");
  const Value q = at_least_vector(given).value();
  return cast(
      op.check(q, (q >= 0) & (q <= 1), ErrorKind::Runtime, "q must be between 0 and 1, but is "),
      DType::F64);
}

/// One for each row and fraction, along the last dimension. NaNs are sorted last.
Value interpolate_ranks(const OpCall& op, const Tensor& rows) {
  const size_t last = rows.rank() - 1;
  const int64_t length = rows.size(last);
  const Value count = cast(count_numbers(rows.value(), last), DType::F64);
  const Value q = fractions_of(op);
  const Value rank = skips_nans(op) ? q * maximum(count - 1, 0)
                                    : select(count < length, length - 1, q * (length - 1));
  const Value order = positions_in_order(op, rows, last, length, {.is_stable = true});
  const auto at = [&](Value whole) {
    return pick(rows.value(), pick(order, cast(whole, DType::I64), last), last);
  };
  const std::string& mode = op.text(4);
  if (mode == "lower") return at(floor(rank));
  if (mode == "higher") return at(ceil(rank));
  if (mode == "nearest") return at(round(rank));
  if (mode != "linear" && mode != "midpoint") reject("there is no interpolation called {}", mode);
  const Value below = at(floor(rank));
  const Value above = at(ceil(rank));
  const Value weight =
      mode == "linear" ? cast(rank - floor(rank), rows.dtype()) : below.constant_like(0.5);
  const Value is_low = weight < 0.5;
  return fma(select(is_low, weight, weight - 1), above - below, select(is_low, below, above));
}

/// (self, q, dim, keepdim, interpolation)
Tensor quantile(const OpCall& op) {
  constexpr int64_t kLongest = 1 << 24;
  const Tensor x = op.tensor(0);
  if (x.count() == 0 || !is_float(x.dtype()) || is_half(x.dtype()))
    reject("needs some f32 or f64 elements, but got {}", to_string(x));
  if (op.graph().keeps_markers())
    op.decline("PyTorch could give the gradient to another of equal elements");
  const DimSet dims = op.has(2) ? wrap_dims({op.integer(2)}, x.rank()) : dims_below(x.rank());
  Dims order;
  Dims sizes;
  for (size_t d = 0; d < x.rank(); ++d) {
    if (!contains(dims, d)) order.push_back(static_cast<int64_t>(d));
    if (!contains(dims, d) || op.flag(3)) sizes.push_back(contains(dims, d) ? 1 : x.size(d));
  }
  for (size_t d = 0; d < x.rank(); ++d) {
    if (contains(dims, d)) order.push_back(static_cast<int64_t>(d));
  }
  const int64_t count = element_count(sizes);
  if (x.count() / count > kLongest) op.decline("eager may refuse so long a row");
  const Value found =
      interpolate_ranks(op, reshaped(permuted(x, order), {count, x.count() / count}));
  if (op.tensor(1).rank() == 0) return op.result(reshape(found, sizes), x.dtype());

  // The fractions come first, but are innermost in memory.
  Dims strides = contiguous_strides(sizes);
  for (int64_t& stride : strides) stride *= found.size(1);
  sizes.insert(sizes.begin(), found.size(1));
  strides.insert(strides.begin(), 1);
  return op.result(reshape(permute(found, {1, 0}), sizes), x.dtype(), strides);
}

}  // namespace

void add_order_statistics(Table& table) {
  table.add({"median", "nanmedian"}, median_of_all);
  table.add({"median.dim", "nanmedian.dim"}, median_along);
  table.add({"quantile", "quantile.scalar", "nanquantile", "nanquantile.scalar"}, quantile);
}

}  // namespace spotweld::ops
