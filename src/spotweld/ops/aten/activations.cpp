// The non-linearities of torch.nn.functional.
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

Value gelu(const OpCall& op, Value x) {
  const std::string& form = op.text(1);
  if (form == "none") return x * call(Fn::NormalCdf, x);
  if (form != "tanh") reject("approximate must be 'none' or 'tanh', but got '{}'", form);
  // (1 + tanh(u)) / 2 is sigmoid(2u).
  constexpr double kScale = -2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x / (1 + exp(x * fma(x * x, kScale * 0.044715, kScale)));
}

Value exponential_unit(Value x, double alpha, double scale, double input_scale) {
  return select(x > 0, x * scale, expm1(x * input_scale) * (alpha * scale));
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
  return select(x * beta > op.real(2), x, log1p(exp(x * beta)) / beta);
}

Value leaky_relu(const OpCall& op, Value x) {
  return select(x > 0, x, x * checked_cast(op.scalar(1), x.dtype()));
}

Tensor hardshrink(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0)}, Takes::Floats);
  return x.result(select(abs(x[0]) <= x.parameter(op.scalar(1)), 0, x[0]));
}

Value softshrink(const OpCall& op, Value x) {
  const double lambda = op.real(1);
  if (!(lambda >= 0 && lambda <= largest_finite(op.tensor(0).dtype()))) {
    reject("lambda must be finite and not negative, but got {}", lambda);
  }
  return select(abs(x) > lambda, x - copysign(x.constant_like(lambda), x), x * 0);
}

Tensor threshold(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0)}, Takes::Numbers);
  const Scalar limit = checked_cast(op.scalar(1), compute_dtype(x.dtype()));
  return x.result(select(x[0] <= limit, x.parameter(op.scalar(2)), x[0]));
}

/// Unlike clamp, it keeps an integer dtype whatever the bounds are.
Tensor bounded(const OpCall& op, Scalar low, Scalar high) {
  const Elementwise x(op, {op.tensor(0)}, Takes::Numbers);
  return x.result(minimum(maximum(x[0], x.parameter(low)), x.parameter(high)));
}

Tensor prelu(const OpCall& op) {
  require_same_dtype(op.tensor(0), op.tensor(1));
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::Floats);
  return x.result(select(x[0] > 0, x[0], x[0] * x[1]));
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
  return halves.result(halves[0] / (1 + exp(-halves[1])));
}

}  // namespace

void add_activations(Table& table) {
  table.add_with_in_place({"relu"}, unary(Takes::Numbers, [](Value x) { return fast_max(x, 0); }));
  table.add_with_in_place({"sigmoid"}, unary(Takes::AsFloat, sigmoid));
  table.add_with_in_place({"silu"},
                          unary(Takes::Floats, [](Value x) { return x / (1 + exp(-x)); }));
  table.add_with_in_place({"mish"},
                          unary(Takes::Floats, [](Value x) { return x * tanh(log1p(exp(x))); }));
  table.add_with_in_place({"hardsigmoid"},
                          unary(Takes::Floats, [](Value x) { return clamp(x + 3, 0, 6) / 6; }));
  table.add_with_in_place({"hardswish"},
                          unary(Takes::Floats, [](Value x) { return x * clamp(x + 3, 0, 6) / 6; }));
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
