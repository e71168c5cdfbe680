#include "spotweld/ops/statistics.h"

#include "spotweld/ops/shaping.h"

#include <algorithm>

#include "spotweld/ir/derivative.h"
#include "spotweld/ops/elementwise.h"

namespace spotweld::ops {
namespace {

/// The longest row that is still in a core's own cache for a second pass.
constexpr int64_t kCachedRow = int64_t{48} * 1024;

bool has_innermost(const Layout& layout, DimSet dims) {
  std::optional<size_t> innermost;
  for (size_t d = 0; d < layout.sizes.size(); ++d) {
    if (layout.sizes[d] == 1 || layout.strides[d] == 0) continue;
    if (!innermost || layout.strides[d] <= layout.strides[*innermost]) innermost = d;
  }
  return !innermost || contains(dims, *innermost);
}

/// Exact in theory for any `centre`, and in practice for one near the mean.
Moments moments_about(Value x, Value centre, DimSet dims) {
  const int64_t count = reduced_count(x.sizes(), dims);
  const Value deviation = x - centre;
  const Value total = sum(deviation, dims);
  const Value drift = total / count;
  const Value squares = fast_max(sum(deviation * deviation, dims) - total * drift, 0);
  return {select(is_finite(centre), centre + drift, centre), squares, count};
}

/// A softmax is `exponentials / total`.
struct SoftmaxTerms {
  Value largest;
  Value exponentials;  ///< Of x - largest.
  Value total;
};

SoftmaxTerms softmax_terms(Value x, DimSet dims) {
  // A NaN that the maximum skips still reaches the total.
  const Value largest = reduce(Fn::FastMax, x, dims);
  const Value exponentials = exp(x - largest);
  return {largest, exponentials, sum(exponentials, dims)};
}

Value as_softmax(Value result, Value x, DimSet dims) {
  return with_derivative(result, x, [dims](Value grad, Value /*x*/, Value y) {
    return y * (grad - sum(grad * y, dims));
  });
}

/// The derivatives of the definitions, whatever was done to compute them accurately.
Moments differentiable(const Moments& m, Value x) {
  const Value mean = with_derivative(m.mean, x, [count = m.count](Value grad, Value input, Value) {
    return cast(grad / count, input.dtype());
  });
  // Moving the mean changes nothing, since the deviations sum to zero.
  const auto rule = [](Value grad, Value /*result*/, std::span<const Value> inputs) {
    const DType dtype = inputs[0].dtype();
    return std::vector{cast(grad * 2, dtype) * (inputs[0] - cast(inputs[1], dtype)), Value()};
  };
  return {mean, with_derivative(m.squared_deviations, {x, mean}, rule), m.count};
}

}  // namespace

int64_t reduced_count(const Dims& sizes, DimSet dims) {
  int64_t count = 1;
  for (size_t d = 0; d < sizes.size(); ++d) count *= contains(dims, d) ? sizes[d] : 1;
  return count;
}

Value mean(Value x, DimSet dims) { return sum(x, dims) / reduced_count(x.sizes(), dims); }

Value Moments::variance(double correction) const {
  return squared_deviations / std::max(static_cast<double>(count) - correction, 0.0);
}

Moments row_moments(const Tensor& x, DimSet dims) {
  const bool rereads_cache =
      has_innermost(x.layout(), dims) && reduced_count(x.sizes(), dims) <= kCachedRow;
  if (!rereads_cache) return moments(x, dims);
  const Value value = x.operand();
  return differentiable(moments_about(value, mean(value, dims), dims), value);
}

Moments moments(const Tensor& x, DimSet dims) {
  const Value value = x.operand();
  if (x.dtype() == DType::F64 || x.count() == 0)
    return differentiable(moments_about(value, mean(value, dims), dims), value);
  // One pass over memory. The first element is a poor centre, but f64 has the bits to spare.
  Value first = value;
  for (size_t d = 0; d < x.rank(); ++d) {
    if (contains(dims, d)) first = slice(first, d, 0, 1);
  }
  const Value centre = select(is_finite(first), first, 0);
  return differentiable(moments_about(cast(value, DType::F64), cast(centre, DType::F64), dims),
                        value);
}

Moments pooled(const Moments& parts, DimSet dims) {
  const Value centre = mean(parts.mean, dims);
  const Value gap = parts.mean - centre;
  // Two sums, so that the parts' own need not wait for the centre, and share one pass over the
  // data.
  return {centre, sum(parts.squared_deviations, dims) + sum(gap * gap, dims) * parts.count,
          parts.count * reduced_count(parts.mean.sizes(), dims)};
}

Value softmax(Value x, DimSet dims) {
  const SoftmaxTerms terms = softmax_terms(x, dims);
  return as_softmax(terms.exponentials * (1 / terms.total), x, dims);
}

Value safe_softmax(Value x, DimSet dims) {
  const double least = -largest_finite(x.dtype());
  const Value exponentials = exp(x - fast_max(reduce(Fn::FastMax, x, dims), least));
  const Value total = sum(exponentials, dims);
  return as_softmax(exponentials * select(eq(total, 0), 0, 1 / total), x, dims);
}

Value log_softmax(Value x, DimSet dims) {
  const SoftmaxTerms terms = softmax_terms(x, dims);
  const auto rule = [dims](Value grad, Value /*x*/, Value y) {
    return grad - exp(y) * sum(grad, dims);
  };
  // Eager saves this tensor and not `x`, also inside a loss.
  return distinct(with_derivative(x - terms.largest - log(terms.total), x, rule));
}

Value flat_positions(Graph& graph, const Dims& sizes, DimSet dims) {
  const bool narrow = reduced_count(sizes, dims) < Scalar::highest(DType::I32).as_int();
  const DType dtype = narrow ? DType::I32 : DType::I64;
  std::optional<Value> flat;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (!contains(dims, d)) continue;
    const Value position = cast(positions(graph, sizes, d), dtype);
    flat = flat ? *flat * sizes[d] + position : position;
  }
  return flat ? *flat : graph.constant(Scalar(0).to(dtype), sizes);
}

/// Within a block, each running total is a masked sum of its own. The blocks' totals are scanned in
/// turn, so the work stays linear and no primitive has to carry a value from element to element.
Value running_totals(Value x, size_t dim) {
  constexpr int64_t kBlock = 32;
  const int64_t size = x.size(dim);
  if (size <= kBlock) {
    const Value term = positions(x.graph(), unsqueeze(x, dim).sizes(), dim + 1);
    const Value last = positions(x.graph(), unsqueeze(x, dim + 1).sizes(), dim);
    return squeeze(sum(select(term <= last, unsqueeze(x, dim), 0), dim_set(dim + 1)),
                   dim_set(dim + 1));
  }
  const Value padded = pad(x, dim, 0, round_up(size, kBlock) - size, 0);
  Dims sizes = unsqueeze(x, dim).sizes();
  sizes[dim] = ceil_div(size, kBlock);
  sizes[dim + 1] = kBlock;
  const Value blocks = reshape(padded, sizes);
  const Value before = pad(running_totals(sum(blocks, dim_set(dim + 1)), dim), dim, 1, -1, 0);
  return slice(reshape(before + running_totals(blocks, dim + 1), padded.sizes()), dim, 0, size);
}

}  // namespace spotweld::ops
