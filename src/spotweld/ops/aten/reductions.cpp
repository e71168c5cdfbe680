// Reductions over chosen dimensions.
#include <algorithm>
#include <cmath>

#include "spotweld/ops/dependence.h"
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/statistics.h"

namespace spotweld::ops {
namespace {

/// The input of a reduction, and what its `dim` and `keepdim` operands ask for.
struct Reduction {
  /// No dimensions mean all of them.
  Reduction(const OpCall& op, const Dims& given, bool keep)
      : op(op),
        x(op.tensor(0)),
        dims(given.empty() ? dims_below(x.rank()) : wrap_dims(given, x.rank())),
        keep(keep) {}
  /// For the schemas that start (self, dim, keepdim), or have no `dim` at all.
  explicit Reduction(const OpCall& op) : Reduction(op, op.integers(1), op.flag(2)) {}

  int64_t count() const { return reduced_count(x.sizes(), dims); }

  /// For the reductions that have no value over nothing.
  void require_elements(ErrorKind kind) const {
    if (count() == 0) fail(kind, "cannot reduce {} over a dimension of size 0", to_string(x));
  }

  Tensor result(Value value, DType dtype) const {
    return op.result(keep ? value : squeeze(value, dims), dtype);
  }

  const OpCall& op;
  Tensor x;
  DimSet dims;
  bool keep;
};

/// For the schemas (self, dtype) and (self, dim, keepdim, dtype).
Reduction typed_reduction(const OpCall& op) {
  return op.operand_count() == 2 ? Reduction(op, {}, false) : Reduction(op);
}

DType accumulated_dtype(const OpCall& op) {
  const DType dtype = op.tensor(0).dtype();
  return op.dtype_or(op.operand_count() - 1, is_float(dtype) ? dtype : DType::I64);
}

Tensor accumulate(const OpCall& op, Fn combine, bool skip_nan = false) {
  const Reduction r = typed_reduction(op);
  const DType dtype = accumulated_dtype(op);
  if (dtype == DType::Bool) {
    return r.result(reduce(combine == Fn::Add ? Fn::Or : Fn::And, r.x.value(dtype), r.dims), dtype);
  }
  if (skip_nan && is_float(r.x.dtype()) && !is_float(dtype)) {
    fail(ErrorKind::Unsupported, "sums floats as {}", name_of(dtype));
  }
  const Value x = r.x.operand(dtype);
  return r.result(reduce(combine, skip_nan ? select(is_nan(x), 0, x) : x, r.dims), dtype);
}

Tensor average(const OpCall& op) {
  const Reduction r = typed_reduction(op);
  const DType dtype = op.dtype_or(op.operand_count() - 1, r.x.dtype());
  require_dtype(dtype, Takes::Floats);
  return r.result(mean(r.x.value(compute_dtype(dtype)), r.dims), dtype);
}

Tensor average_of_numbers(const OpCall& op) {
  const Reduction r(op);
  const DType dtype = op.dtype_or(3, r.x.dtype());
  require_dtype(r.x.dtype(), Takes::Floats);
  require_dtype(dtype, Takes::Floats);
  const Value x = r.x.operand(dtype);
  const Value count = cast(sum(cast(~is_nan(x), DType::I64), r.dims), x.dtype());
  // As in eager, a row of nothing but NaNs has a gradient of NaNs.
  const Value numbers = with_derivative(
      select(is_nan(x), 0, x), x,
      [](Value grad, Value in, Value /*y*/) { return grad * cast(~is_nan(in), in.dtype()); });
  return r.result(sum(numbers, r.dims) / count, dtype);
}

Tensor sum_to_size(const OpCall& op) {
  Tensor x = op.tensor(0);
  const Dims sizes = op.integers(1);
  if (sizes == x.sizes() && !sizes.empty()) return x;
  if (expanded(Layout::contiguous(sizes), x.sizes()).sizes != x.sizes()) {
    reject("cannot sum {} down to {}", to_string(x), to_string(sizes));
  }
  const size_t leading = x.rank() - sizes.size();
  DimSet dims = dims_below(leading);
  for (size_t d = leading; d < x.rank(); ++d) {
    if (sizes[d - leading] != x.size(d)) dims |= dim_set(d);
  }
  const DType dtype = is_float(x.dtype()) ? x.dtype() : DType::I64;
  return op.result(squeeze(sum(x.operand(dtype), dims), dims_below(leading)), dtype);
}

Tensor quantify(const OpCall& op, Fn combine) {
  Reduction r(op);
  if (op.has(1) && op.integers(1).empty()) r.dims = 0;
  const DType dtype = r.x.dtype() == DType::U8 ? DType::U8 : DType::Bool;
  return r.result(reduce(combine, r.x.value(DType::Bool), r.dims), dtype);
}

Tensor count_nonzero(const OpCall& op) {
  const Reduction r(op);
  return r.result(sum(cast(r.x.value(DType::Bool), DType::I64), r.dims), DType::I64);
}

Value extreme(const Reduction& r, Fn combine) {
  r.require_elements(r.op.integers(1).empty() ? ErrorKind::Runtime : ErrorKind::Index);
  return reduce(combine, r.x.operand(), r.dims);
}

/// Ties share the gradient. Unlike in `max`, a NaN ties with nothing, and so spoils its row.
Tensor shared_extreme(const Reduction& r, Fn combine) {
  const auto rule = [dims = r.dims](Value grad, Value x, Value y) {
    const Value wins = cast(eq(x, y), x.dtype());
    return grad / sum(wins, dims) * wins;
  };
  return r.result(with_derivative(extreme(r, combine), r.x.operand(), rule), r.x.dtype());
}

/// The first NaN, or else the first of the largest or least.
Value extreme_position(const Reduction& r, Fn combine) {
  r.require_elements(ErrorKind::Index);
  const Value x = r.x.operand();
  Value wins = eq(x, reduce(combine, x, r.dims));
  if (is_float(x.dtype())) wins = wins | is_nan(x);
  const Value position = flat_positions(x.graph(), x.sizes(), r.dims);
  return reduce(Fn::Min, select(wins, position, Scalar::highest(position.dtype())), r.dims);
}

/// The element that is named takes all of the gradient.
Results extreme_with_position(const Reduction& r, Fn combine) {
  const Value value = extreme(r, combine);
  const Value position = extreme_position(r, combine);
  const auto rule = [dims = r.dims](Value grad, Value x, Value chosen, Value /*y*/) {
    return std::array{select(eq(flat_positions(x.graph(), x.sizes(), dims), chosen), grad, 0),
                      Value()};
  };
  // Eager saves the positions and not the input.
  return {r.result(with_derivatives(value, r.x.operand(), distinct(position), rule), r.x.dtype()),
          r.result(position, DType::I64)};
}

void add_extremes(Table& table, const std::string& name, Fn combine) {
  table.add({name}, [=](const OpCall& op) {
    const Reduction r(op);
    return r.result(extreme(r, combine), r.x.dtype());
  });
  table.add({"a" + name}, [=](const OpCall& op) { return shared_extreme(Reduction(op), combine); });
  table.add({name + ".dim"},
            [=](const OpCall& op) { return extreme_with_position(Reduction(op), combine); });
  table.add({"arg" + name}, [=](const OpCall& op) {
    require_dtype(op.tensor(0).dtype(), Takes::Numbers);
    const Reduction r(op);
    return r.result(extreme_position(r, combine), DType::I64);
  });
}

/// a / b, but 0 where b is, with derivatives that are finite there too.
Value quotient_or_zero(Value a, Value b) { return select(eq(b, 0), 0, a / select(eq(b, 0), 1, b)); }

/// The root of a sum of squares. At 0 that has a kink, where eager's gradient is 0.
Value root(Value squares) {
  return with_derivative(sqrt(squares), squares, [](Value grad, Value /*x*/, Value y) {
    return quotient_or_zero(grad, y * 2);
  });
}

/// The variance or its root, and perhaps the mean.
void add_spread(Table& table, const std::string& name, bool take_root, bool with_mean) {
  const auto spread = [=](const Reduction& r, double correction) -> Results {
    const DType dtype = r.x.dtype();
    require_dtype(dtype, Takes::Floats);
    const Moments m = moments(r.x, r.dims);
    const Value variance = m.variance(correction);
    Tensor first = r.result(take_root ? root(variance) : variance, dtype);
    return with_mean ? Results{first, r.result(m.mean, dtype)} : Results(std::move(first));
  };
  table.add({name}, [=](const OpCall& op) { return spread({op, {}, false}, op.real(1)); });
  table.add({name + ".dim", name + ".correction"}, [=](const OpCall& op) {
    return spread({op, op.integers(1), op.flag(3)}, op.has(2) ? op.real(2) : 1);
  });
}

Tensor logsumexp(const OpCall& op) {
  const Reduction r(op);
  if (op.integers(1).empty() && r.x.rank() > 0) fail(ErrorKind::Unsupported, "has no dimensions");
  const DType dtype = is_float(r.x.dtype()) ? r.x.dtype() : op.default_dtype();
  const Value x = r.x.operand(dtype);
  const Value largest = reduce(Fn::FastMax, x, r.dims);
  const Value shift = select(is_finite(largest), largest, 0);
  const auto rule = [](Value grad, Value input, Value y) { return grad * exp(input - y); };
  return r.result(with_derivative(log(sum(exp(x - shift), r.dims)) + shift, x, rule), dtype);
}

/// Zeros get no gradient, whether in the input or as the result.
Value norm_gradient(Value grad, Value x, Value norm, double order) {
  if (order == 2) return grad * (x * quotient_or_zero(norm.constant_like(1), norm));
  const auto power = [&](Value base) {
    return select(eq(base, 0), 0, pow(select(eq(base, 0), 1, base), order - 1));
  };
  return sign(x) * power(abs(x)) * quotient_or_zero(grad, power(norm));
}

Value norm_of(Value x, double order, DimSet dims) {
  if (order == 0) {
    const auto no_gradient = [](Value /*grad*/, Value /*x*/, Value /*y*/) { return Value(); };
    const Value input = rule_input(x);
    return with_derivative(sum(cast(ne(x, 0), x.dtype()), dims), input, no_gradient);
  }
  // Taken directly, since a power of a lone element could overflow.
  if (order == 1 || reduced_count(x.sizes(), dims) == 1) return sum(abs(x), dims);
  if (std::isinf(order)) return reduce(order > 0 ? Fn::Max : Fn::Min, abs(x), dims);
  const Value norm =
      order == 2 ? sqrt(sum(x * x, dims)) : pow(sum(pow(abs(x), order), dims), 1 / order);
  return with_derivative(norm, x, [order](Value grad, Value input, Value y) {
    return norm_gradient(grad, input, y, order);
  });
}

/// As in eager, a norm that is raised to `eps` passes on its gradient as if it had not been.
Tensor cosine_similarity(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::Floats);
  if (!(op.real(3) >= 0)) reject("eps cannot be negative, but is {}", op.real(3));
  if (element_count(x.sizes()) == 0) fail(ErrorKind::Unsupported, "has no elements");
  const DimSet dims = wrap_dims({op.integer(2)}, x.sizes().size());
  const auto direction = [&](Value operand) {
    const Value vector = broadcast(operand, x.sizes());
    const Value norm = norm_of(vector, 2, dims);
    const Value clamped =
        with_derivative(maximum(norm, x.parameter(op.scalar(3))), norm,
                        [](Value grad, Value /*x*/, Value /*y*/) { return grad; });
    return distinct(vector / clamped);  // Eager saves this, and not an operand without a gradient.
  };
  return op.result(squeeze(sum(direction(x[0]) * direction(x[1]), dims), dims), x.dtype());
}

/// (v, g, dim). A `dim` of -1 takes the norm of the whole.
Tensor weight_norm(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::Floats);
  const Tensor v = op.tensor(0);
  require_same_dtype(v, op.tensor(1));
  DimSet dims = dims_below(v.rank());
  if (op.integer(2) != -1) dims &= ~dim_set(wrap_dim(op.integer(2), v.rank()));
  if (v.count() == 0 || dims == 0 || x.sizes() != v.sizes() || !is_contiguous(v.layout()))
    fail(ErrorKind::Unsupported, "eager's routes differ on {}", to_string(v));
  return op.result(x[0] * (x[1] / norm_of(x[0], 2, dims)), x.dtype());
}

Tensor vector_norm(const OpCall& op) {
  const Reduction r(op, op.integers(2), op.flag(3));
  const DType dtype = op.dtype_or(4, r.x.dtype());
  require_dtype(r.x.dtype(), Takes::Floats);
  if (promote(r.x.dtype(), dtype) != dtype) {
    reject("cannot take the norm of {} in {}", to_string(r.x), name_of(dtype));
  }
  const double order = op.has(1) ? op.real(1) : 2;
  if (order < 0 || std::isinf(order)) r.require_elements(ErrorKind::Runtime);
  return r.result(norm_of(r.x.operand(dtype), order, r.dims), dtype);
}

Tensor distance(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::Floats);
  if (element_count(x.sizes()) == 0) fail(ErrorKind::Unsupported, "the input is empty");
  const DimSet all = dims_below(x.sizes().size());
  const Value norm = norm_of(x.result(x[0] - x[1]).operand(), op.real(2), all);
  return op.result(squeeze(norm, all), x.dtype());
}

Tensor trace(const OpCall& op) {
  const Tensor x = op.tensor(0);
  if (x.rank() != 2) reject("needs a matrix, but got {}", to_string(x));
  if (x.dtype() == DType::Bool)
    fail(ErrorKind::Unsupported, "eager may not take {}", name_of(x.dtype()));
  const auto& [sizes, strides, offset] = x.layout();
  const Tensor diagonal =
      x.view({{std::min(sizes[0], sizes[1])}, {strides[0] + strides[1]}, offset});
  const DType dtype = is_float(x.dtype()) ? x.dtype() : DType::I64;
  return op.result(squeeze(sum(diagonal.operand(dtype), dim_set(0)), dim_set(0)), dtype);
}

}  // namespace

void add_reductions(Table& table) {
  table.add({"sum", "sum.dim_IntList"}, [](const OpCall& op) { return accumulate(op, Fn::Add); });
  table.add({"prod", "prod.dim_int"}, [](const OpCall& op) { return accumulate(op, Fn::Mul); });
  table.add({"nansum"}, [](const OpCall& op) { return accumulate(op, Fn::Add, true); });
  table.add({"mean", "mean.dim"}, average);
  table.add({"nanmean"}, average_of_numbers);
  table.add({"sum_to_size"}, sum_to_size);
  table.add({"any", "any.dim", "any.dims"}, [](const OpCall& op) { return quantify(op, Fn::Or); });
  table.add({"all", "all.dim", "all.dims"}, [](const OpCall& op) { return quantify(op, Fn::And); });
  table.add({"count_nonzero", "count_nonzero.dim_IntList"}, count_nonzero);
  table.add({"logsumexp"}, logsumexp);
  table.add({"cosine_similarity"}, cosine_similarity);
  table.add({"_weight_norm"}, weight_norm);
  table.add({"linalg_vector_norm", "norm.ScalarOpt_dim"}, vector_norm);
  table.add({"dist"}, distance);
  table.add({"trace"}, trace);

  add_extremes(table, "max", Fn::Max);
  add_extremes(table, "min", Fn::Min);
  table.add({"aminmax"}, [](const OpCall& op) {
    const Reduction r(op);
    return Results{shared_extreme(r, Fn::Min), shared_extreme(r, Fn::Max)};
  });

  add_spread(table, "var", /*take_root=*/false, /*with_mean=*/false);
  add_spread(table, "std", /*take_root=*/true, /*with_mean=*/false);
  add_spread(table, "var_mean", /*take_root=*/false, /*with_mean=*/true);
  add_spread(table, "std_mean", /*take_root=*/true, /*with_mean=*/true);
}

}  // namespace spotweld::ops
