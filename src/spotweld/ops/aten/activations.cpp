// The non-linearities of torch.nn.functional. Each derivative reads what eager's reads, the input
// or the result, since the other may be overwritten before the backward pass.
#include <numbers>

#include "spotweld/ops/elementwise.h"

namespace spotweld::ops {
namespace {

/// An activation of floats whose formula reads the call's parameters.
Decomposition activation(Value (*formula)(const OpCall&, Value)) {
  return [formula](const OpCall& op) {
    const Elementwise x(op, {op.tensor(0)}, Takes::Floats);
    return x.result(formula(op, x[0]));
  };
}

Value relu(Value x) {
  return with_derivative(fast_max(x, 0), x,
                         [](Value grad, Value /*x*/, Value y) { return select(y <= 0, 0, grad); });
}

Value silu(Value input) {
  return with_derivative(input / (1 + exp(-input)), input, [](Value grad, Value x, Value /*y*/) {
    const Value gate = sigmoid(x);
    return grad * gate * fma(x, 1 - gate, 1);
  });
}

/// tanh(log(1 + e^x)) is n / (n + 2), with n = e^x (e^x + 2). Even in f64 it is 1 from 20 up.
Value mish_gate(Value x) {
  const Value power = exp(select(x > 20, 20, x));
  const Value n = power * (power + 2);
  return n / (n + 2);
}

Value mish(Value input) {
  return with_derivative(input * mish_gate(input), input, [](Value grad, Value x, Value /*y*/) {
    const Value gate = mish_gate(x);
    return grad * fma(x * sigmoid(x), fma(-gate, gate, 1), gate);
  });
}

Value hardsigmoid(Value input) {
  return with_derivative(clamp(input + 3, 0, 6) / 6, input, [](Value grad, Value x, Value /*y*/) {
    return select(abs(x) < 3, grad * (1.0 / 6), 0);
  });
}

Value hardswish(Value input) {
  const auto rule = [](Value grad, Value x, Value /*y*/) {
    return select(x <= -3, 0, select(x >= 3, grad, grad * fma(x, 1.0 / 3, 0.5)));
  };
  return with_derivative(input * clamp(input + 3, 0, 6) / 6, input, rule);
}

/// (1 + tanh(u)) / 2 is sigmoid(2u).
Value tanh_gelu(Value input) {
  constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = kLinear * 0.044715;
  const auto rule = [=](Value grad, Value x, Value /*y*/) {
    const Value gate = sigmoid(x * fma(x * x, kCubic, kLinear));
    return grad * fma(gate * (1 - gate) * x, fma(x * x, 3 * kCubic, kLinear), gate);
  };
  return with_derivative(input / (1 + exp(input * fma(input * input, -kCubic, -kLinear))), input,
                         rule);
}

/// The slope comes first: the chain rule would multiply the cotangent by x, which can overflow.
Value exact_gelu(Value input) {
  constexpr double kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  return with_derivative(input * call(Fn::NormalCdf, input), input,
                         [=](Value grad, Value x, Value /*y*/) {
                           return grad * fma(x * kPeak, exp(x * x * -0.5), call(Fn::NormalCdf, x));
                         });
}

Value gelu(const OpCall& op, Value x) {
  const std::string& form = op.text(1);
  if (form == "none") return exact_gelu(x);
  if (form != "tanh") reject("approximate must be 'none' or 'tanh', but got '{}'", form);
  return tanh_gelu(x);
}

Value exponential_unit(Value input, double alpha, double scale, double input_scale) {
  const auto rule = [=](Value grad, Value x, Value /*y*/) {
    const Value below = exp(select(x >= 0, 0, x) * input_scale) * (alpha * scale * input_scale);
    return grad * select(x > 0, scale, below);
  };
  return with_derivative(
      select(input > 0, input * scale, expm1(input * input_scale) * (alpha * scale)), input, rule);
}

Value elu(const OpCall& op, Value x) {
  return exponential_unit(x, op.real(1), op.real(2), op.real(3));
}

Value celu(const OpCall& op, Value x) {
  if (op.real(1) == 0) reject("alpha cannot be 0");
  return exponential_unit(x, op.real(1), 1, 1 / op.real(1));
}

Value selu(Value x) { return exponential_unit(x, 1.6732632423543772, 1.0507009873554805, 1); }

Value softplus(const OpCall& op, Value x) {
  const double beta = op.real(1);
  const double threshold = op.real(2);
  // Under a higher threshold, eager's exp may overflow, and so must ours.
  const Value smooth = threshold <= 80 ? 0 - log_sigmoid(-(x * beta)) : log1p_exp(x * beta);
  return select(x * beta > threshold, x, smooth / beta);
}

Value leaky_relu(const OpCall& op, Value input) {
  const Scalar slope = checked_cast(op.scalar(1), input.dtype());
  const bool reads_result = op.name().ends_with('_') && slope.as_double() >= 0;
  const auto rule = [=](Value grad, Value x, Value y) {
    return select((reads_result ? y : x) > 0, grad, grad * slope);
  };
  return with_derivative(select(input > 0, input, input * slope), input, rule);
}

Tensor hardshrink(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0)}, Takes::Floats);
  return x.result(select(abs(x[0]) <= x.parameter(op.scalar(1)), 0, x[0]));
}

Value softshrink(const OpCall& op, Value input) {
  const double lambda = op.real(1);
  if (!(lambda >= 0 && lambda <= largest_finite(op.tensor(0).dtype()))) {
    reject("lambda must be finite and not negative, but got {}", lambda);
  }
  const Value shrunk = input - copysign(input.constant_like(lambda), input);
  return with_derivative(
      select(abs(input) > lambda, shrunk, input * 0), input,
      [=](Value grad, Value x, Value /*y*/) { return select(abs(x) > lambda, grad, 0); });
}

Tensor threshold(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0)}, Takes::Numbers);
  const Scalar limit = checked_cast(op.scalar(1), compute_dtype(x.dtype()));
  return x.result(select(x[0] <= limit, x.parameter(op.scalar(2)), x[0]));
}

/// Unlike clamp, it keeps an integer dtype whatever the bounds are.
Tensor bounded(const OpCall& op, Scalar low, Scalar high) {
  const Elementwise x(op, {op.tensor(0)}, Takes::Numbers);
  const auto rule = [=](Value grad, Value input, Value /*y*/) {
    return select((input > low) & (input < high), grad, 0);
  };
  return x.result(
      with_derivative(minimum(maximum(x[0], x.parameter(low)), x.parameter(high)), x[0], rule));
}

Tensor prelu(const OpCall& op) {
  require_same_dtype(op.tensor(0), op.tensor(1));
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::Floats);
  const auto rule = [](Value grad, Value input, Value slope, Value /*y*/) {
    // As in eager, 0 is on the negative side, but has no mixed second derivative.
    const auto times = [&](Value factor) {
      return grad * select(eq(input, 0), detach(factor), factor);
    };
    return std::array{select(input > 0, grad, times(slope)), select(input > 0, 0, times(input))};
  };
  return x.result(with_derivatives(select(x[0] > 0, x[0], x[0] * x[1]), x[0], x[1], rule));
}

Tensor glu(const OpCall& op) {
  const Tensor x = op.tensor(0);
  if (x.rank() == 0) reject("cannot halve a tensor with no dimensions");
  const size_t dim = wrap_dim(op.integer(1), x.rank());
  if (x.size(dim) % 2 != 0) reject("dimension {} of {} is odd", dim, to_string(x));
  Layout first = x.layout();
  first.sizes[dim] /= 2;
  Layout second = first;
  second.offset += first.sizes[dim] * first.strides[dim];
  const Elementwise halves(op, {x.view(first), x.view(second)}, Takes::Floats);
  const auto rule = [](Value grad, Value a, Value b, Value /*y*/) {
    const Value gate = sigmoid(b);
    return std::array{grad * gate, grad * gate * (1 - gate) * a};
  };
  return halves.result(
      with_derivatives(halves[0] / (1 + exp(-halves[1])), halves[0], halves[1], rule));
}

}  // namespace

void add_activations(Table& table) {
  table.add_with_in_place({"relu"}, unary(Takes::Numbers, relu));
  table.add_with_in_place({"sigmoid"}, unary(Takes::AsFloat, sigmoid));
  table.add_with_in_place({"silu"}, unary(Takes::Floats, silu));
  table.add_with_in_place({"mish"}, unary(Takes::Floats, mish));
  table.add_with_in_place({"hardsigmoid"}, unary(Takes::Floats, hardsigmoid));
  table.add_with_in_place({"hardswish"}, unary(Takes::Floats, hardswish));
  table.add_with_in_place({"selu"}, unary(Takes::Floats, selu));
  table.add_with_in_place({"celu"}, activation(celu));
  table.add_with_in_place({"elu"}, activation(elu));
  table.add_with_in_place({"gelu"}, activation(gelu));
  table.add_with_in_place({"leaky_relu"}, activation(leaky_relu));
  table.add_with_in_place({"threshold"}, threshold);
  table.add_with_in_place({"hardtanh"}, keeping_strides([](const OpCall& op) {
                            return bounded(op, op.scalar(1), op.scalar(2));
                          }));
  table.add_with_in_place({"relu6"},
                          keeping_strides([](const OpCall& op) { return bounded(op, 0, 6); }));
  table.add({"softplus"}, activation(softplus));
  table.add({"softshrink"}, activation(softshrink));
  table.add({"hardshrink"}, hardshrink);
  table.add({"_prelu_kernel"}, keeping_strides(prelu));
  table.add({"glu"}, glu);
  table.add({"log_sigmoid"}, [](const OpCall& op) {
    const Tensor x = op.tensor(0);
    require_dtype(x.dtype(), Takes::Floats);
    return op.result(log_sigmoid(x.operand()), x.dtype());
  });
}

}  // namespace spotweld::ops
