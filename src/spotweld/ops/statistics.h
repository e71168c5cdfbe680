// The reductions that several ops share. All keep the reduced dimensions, with size 1.
#pragma once
#include "spotweld/ops/tensor.h"

namespace spotweld::ops {

/// How many elements a reduction over `dims` combines into each result.
int64_t reduced_count(const Dims& sizes, DimSet dims);

Value mean(Value x, DimSet dims);

/// In the tensor's compute dtype, or in f64.
struct Moments {
  Value mean;
  Value squared_deviations;  ///< Their sum.
  int64_t count;

  /// Divides by the count less `correction`.
  Value variance(double correction = 0) const;
};

/// As accurate as eager's, however far the data is from zero. Squares are formed in f64.
Moments moments(const Tensor& x, DimSet dims);

/// Faster on short rows, for the norms whose squares can overflow f32 in eager too.
Moments row_moments(const Tensor& x, DimSet dims);

/// The moments of the union of equally large sets, which lie along `dims`.
Moments pooled(const Moments& parts, DimSet dims);

Value softmax(Value x, DimSet dims);
/// Gives zeros, and not NaN, for a row that is all -inf.
Value safe_softmax(Value x, DimSet dims);
Value log_softmax(Value x, DimSet dims);

/// The sums up to and including each element along `dim`. They cost ten times a real scan.
Value running_totals(Value x, size_t dim);

/// Each element's row-major position among the elements along `dims`: i32 where that is enough.
Value flat_positions(Graph& graph, const Dims& sizes, DimSet dims);

}  // namespace spotweld::ops
