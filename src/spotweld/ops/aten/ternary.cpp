// Selections, clamps and blends: the elementwise ops of three operands.
#include "spotweld/ops/elementwise.h"

namespace spotweld::ops {
namespace {

Value condition_of(const Tensor& mask) {
  if (mask.dtype() != DType::Bool) reject("the mask must be bool, but is {}", to_string(mask));
  return mask.value();
}

Tensor where(const OpCall& op) {
  const Tensor mask = op.tensor(0);
  if (mask.dtype() == DType::U8) fail(ErrorKind::Unsupported, "a u8 condition is deprecated");
  const Elementwise x(op, {op.tensor(1), op.tensor(2)}, Takes::All);
  std::vector<Layout> layouts{mask.layout()};
  for (const Tensor& choice : {op.tensor(1), op.tensor(2)}) {
    const Layout& layout = choice.layout();
    const bool converted = choice.dtype() != x.dtype();
    layouts.push_back(converted ? Layout{layout.sizes, copy_strides(layout)} : layout);
  }
  const auto choice = [&](size_t i) { return op.is_tensor(i + 1) ? x[i] : x.parameter_at(i + 1); };
  const Value chosen = select(condition_of(mask), choice(0), choice(1));
  return op.result(chosen, x.dtype(), elementwise_strides(chosen.sizes(), layouts));
}

Tensor masked_fill(const OpCall& op) {
  const Tensor self = op.tensor(0);
  const Tensor fill = op.tensor(2);
  if (fill.rank() != 0) reject("the value must have no dimensions, but is {}", to_string(fill));
  if (!fill.is_number() && promote(fill.dtype(), self.dtype()) != self.dtype()) {
    fail(ErrorKind::Unsupported, "the value may be out of range for {}", name_of(self.dtype()));
  }
  const Elementwise x(op, {self, fill}, self.dtype());
  const Value filler = fill.is_number() ? x.parameter_at(2) : x[1];
  return op.result(select(condition_of(op.tensor(1)), filler, x[0]), self.dtype());
}

/// One side of a clamp: where among the operands it is, and which way it pushes.
struct Bound {
  size_t position;
  Fn exact;
  Fn fast;
};

/// A tie is shared, unless the bounds meet too. Where they cross, the upper one is the result.
std::vector<Value> clamp_gradients(Value grad, Value /*y*/, std::span<const Value> inputs) {
  const Value x = inputs[0];
  const Value low = inputs[1];
  const Value high = inputs[2];
  const auto share = [&](Value ties, Value wins) {
    return select(ties & (low < high), grad * 0.5, select(wins, grad, 0));
  };
  return {share(eq(x, low) | eq(x, high), ~((x < low) | (x > high))),
          share(eq(x, low), (x < low) & (low <= high)),
          share(eq(x, high), ((x > high) & (low <= high)) | (low > high))};
}

/// As older PyTorch has it: a tie goes to the input, and a NaN passes nothing.
std::vector<Value> unshared_clamp_gradients(Value grad, Value /*y*/,
                                            std::span<const Value> inputs) {
  const Value x = inputs[0];
  const Value low = inputs[1];
  const Value high = inputs[2];
  return {select((x >= low) & (x <= high), grad, 0), select((x < low) & (low < high), grad, 0),
          select((x > high) | (high < low), grad, 0)};
}

/// `x` clamped on one side, where the bound does not share the gradient at a tie.
Value with_unshared_ties(Value clamped, Value x, Value limit, bool is_floor, bool input_wins) {
  return with_derivatives(clamped, x, limit, [=](Value grad, Value a, Value b, Value /*y*/) {
    const Value inside = is_floor ? a > b : a < b;
    return std::array{select(input_wins ? inside | eq(a, b) : inside, grad, 0),
                      select(is_floor ? a < b : a > b, grad, 0)};
  });
}

Tensor clamp_by(const OpCall& op, std::vector<Bound> bounds) {
  const Conventions& conventions = op.conventions();
  const bool takes_two = bounds.size() == 2;
  std::erase_if(bounds, [&](const Bound& bound) { return !op.has(bound.position); });
  if (bounds.empty()) reject("needs a min or a max");
  std::vector<Tensor> operands{op.tensor(0)};
  for (const Bound& bound : bounds) operands.push_back(op.tensor(bound.position));
  const DType dtype = common_dtype(operands, op.default_dtype());
  const bool by_numbers = operands[1].is_number() && operands.back().is_number();
  if (by_numbers || bounds.size() == 2) require_dtype(dtype, Takes::Numbers);

  const Elementwise x(op, by_numbers ? std::vector{operands[0]} : operands, dtype);
  Value value = x[0];
  for (size_t i = 0; i < bounds.size(); ++i) {
    const bool number = operands[i + 1].is_number();
    const bool is_nan_bound = number && op.is_nan(bounds[i].position);
    const bool is_ignored =
        is_nan_bound && takes_two && bounds.size() == 1 && conventions.ignores_lone_nan_bound;
    const Fn fn = number && (!is_nan_bound || is_ignored) ? bounds[i].fast : bounds[i].exact;
    const Value limit = number ? x.parameter_at(bounds[i].position) : x[i + 1];
    const Value clamped = call(fn, value, limit);
    const bool input_wins =
        number ? conventions.number_bounds_pass_ties : conventions.tensor_bounds_pass_ties;
    // Otherwise a tensor shares the gradient at a tie, as in maximum, and a number takes all of it.
    value = number || input_wins
                ? with_unshared_ties(clamped, value, limit, bounds[i].exact == Fn::Max, input_wins)
                : clamped;
  }
  if (!by_numbers && bounds.size() == 2) {
    value = with_derivative(
        value, {x[0], x[1], x[2]},
        conventions.tensor_bounds_pass_ties ? unshared_clamp_gradients : clamp_gradients);
  }
  return x.result(value);
}

Tensor lerp(const OpCall& op) {
  const Tensor start = op.tensor(0);
  const Tensor weight = op.tensor(2);
  require_same_dtype(start, op.tensor(1));
  if (weight.rank() > 0) require_same_dtype(start, weight);
  std::vector<Tensor> operands{start, op.tensor(1)};
  if (!weight.is_number()) operands.push_back(weight);
  const Elementwise x(op, operands, Takes::Floats);
  const Value w = weight.is_number() ? weight.value(compute_dtype(x.dtype())) : x[2];
  // From the nearer end, so that weights 0 and 1 give the ends exactly.
  const Value near_start = abs(w) < 0.5;
  return x.result(fma(select(near_start, w, w - 1), x[1] - x[0], select(near_start, x[0], x[1])));
}

/// self + value * a * b, or self + value * a / b.
Tensor add_combined(const OpCall& op, Fn fn) {
  if (fn == Fn::Div && !is_float(op.tensor(1).dtype()) && !is_float(op.tensor(2).dtype())) {
    reject("cannot divide the integers {} by {}", to_string(op.tensor(1)), to_string(op.tensor(2)));
  }
  const Elementwise x(op, {op.tensor(0), op.tensor(1), op.tensor(2)}, Takes::Numbers);
  const Value scale = op.parameter(3, compute_dtype(x.dtype()));
  const Value scaled = x[1] * scale;
  const bool fused = fn == Fn::Mul && is_float(x.dtype());
  const Value y = fused ? fma(scaled, x[2], x[0]) : x[0] + call(fn, scaled, x[2]);
  if (!is_float(x.dtype())) return x.result(y);
  // The cotangent comes last, so that a small factor keeps the product from overflowing.
  const auto rule = [=](Value grad, Value /*y*/, std::span<const Value> inputs) {
    const Value a = inputs[1];
    const Value b = inputs[2];
    const Value factor = inputs[3];
    return std::vector{grad, grad * call(fn, factor, b),
                       fn == Fn::Mul ? grad * (a * factor) : -grad * (a * factor / b / b), Value()};
  };
  return x.result(with_derivative(y, {x[0], x[1], x[2], scale}, rule));
}

/// What Dynamo turns addcmul_ and addcdiv_ into. As in those, a number is not rounded to 16 bits.
Tensor multiply_add(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0), op.tensor(1), op.tensor(2)}, Takes::All);
  if (!is_float(x.dtype())) return x.result(x[0] * x[1] + x[2]);
  return x.result(fma(x[0], op.is_tensor(1) ? x[1] : op.tensor(1).value(x[0].dtype()), x[2]));
}

}  // namespace

void add_ternary_ops(Table& table) {
  table.add({"where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar"}, where);
  table.add_with_in_place({"masked_fill.Scalar", "masked_fill.Tensor"}, masked_fill);
  table.add_with_in_place({"clamp", "clamp.Tensor", "clip", "clip.Tensor"}, [](const OpCall& op) {
    return clamp_by(op, {{1, Fn::Max, Fn::FastMax}, {2, Fn::Min, Fn::FastMin}});
  });
  table.add_with_in_place({"clamp_min", "clamp_min.Tensor"}, [](const OpCall& op) {
    return clamp_by(op, {{1, Fn::Max, Fn::FastMax}});
  });
  table.add_with_in_place({"clamp_max", "clamp_max.Tensor"}, [](const OpCall& op) {
    return clamp_by(op, {{1, Fn::Min, Fn::FastMin}});
  });
  table.add_with_in_place({"lerp.Scalar", "lerp.Tensor"}, lerp);
  table.add({"prims::fma"}, multiply_add);
  table.add_with_in_place({"addcmul"}, [](const OpCall& op) { return add_combined(op, Fn::Mul); });
  table.add_with_in_place({"addcdiv"}, [](const OpCall& op) { return add_combined(op, Fn::Div); });
}

}  // namespace spotweld::ops
