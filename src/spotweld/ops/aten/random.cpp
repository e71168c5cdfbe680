// Random tensors. No operand can hold a generator, so a call that names one never arrives here.
#include <cmath>
#include <numbers>

#include "spotweld/ir/sampler.h"
#include "spotweld/ops/elementwise.h"

namespace spotweld::ops {
namespace {

/// Gives elements for a tensor of `dtype`. Its parameters are the operands from `first` on.
using Distribution = Value (*)(const OpCall& op, size_t first, Sampler& sampler, DType dtype);

DType float_for(DType dtype) {
  require_dtype(dtype, Takes::Floats);
  return compute_dtype(dtype);
}

/// The float of the same dtype that is next below a finite one.
Scalar next_below(Scalar number) {
  int64_t bits = 0;
  (number.as_double() == 0 ? Scalar(-0.0).to(number.dtype()) : number).store(&bits);
  bits += number.as_double() > 0 ? -1 : 1;
  return Scalar::load(number.dtype(), &bits);
}

/// Rounding must not reach the upper bound, which in 16 bits it often would.
Value uniform_between(Sampler& sampler, DType dtype, double from, double to) {
  const Value unit = sampler.uniform(float_for(dtype));
  if (!(from <= to)) reject("the range from {} to {} is empty", from, to);
  if (!(std::max({-from, to, to - from}) <= largest_finite(dtype))) {
    reject("the range from {} to {} does not fit {}", from, to, name_of(dtype));
  }
  const Scalar low = Scalar(from).to(dtype);
  const Scalar high = Scalar(to).to(dtype);
  const Value value = from == 0 && to == 1 ? unit : fma(unit, to - from, from);
  return fast_min(value, low.as_double() == high.as_double() ? high : next_below(high));
}

Value unit_uniform(const OpCall& /*op*/, size_t /*first*/, Sampler& sampler, DType dtype) {
  return uniform_between(sampler, dtype, 0, 1);
}

Value uniform(const OpCall& op, size_t first, Sampler& sampler, DType dtype) {
  return uniform_between(sampler, dtype, op.real(first), op.real(first + 1));
}

Value unit_normal(const OpCall& /*op*/, size_t /*first*/, Sampler& sampler, DType dtype) {
  return sampler.normal(float_for(dtype));
}

/// The mean and the deviation are each a number or a tensor.
Value normal(const OpCall& op, size_t first, Sampler& sampler, DType dtype) {
  const DType computed = float_for(dtype);
  Value deviation = op.tensor(first + 1).value(computed);
  if (op.is_tensor(first + 1)) {
    deviation = op.check(deviation, deviation >= 0, ErrorKind::Runtime,
                         "the deviation must be at least 0, but is ");
  } else if (!(op.real(first + 1) >= 0)) {
    reject("the deviation must be at least 0, but is {}", op.real(first + 1));
  }
  return fma(sampler.normal(computed), deviation, op.tensor(first).value(computed));
}

Value exponential(const OpCall& op, size_t first, Sampler& sampler, DType dtype) {
  const double rate = op.real(first);
  if (!(rate > 0)) reject("the rate must be positive, but is {}", rate);
  if (!is_float(dtype)) reject("needs a float dtype, but got {}", name_of(dtype));
  return sampler.exponential(compute_dtype(dtype)) * (1 / rate);
}

Value log_normal(const OpCall& op, size_t first, Sampler& sampler, DType dtype) {
  if (!(op.real(first + 1) > 0))
    reject("the deviation must be positive, but is {}", op.real(first + 1));
  return exp(normal(op, first, sampler, dtype));
}

Value cauchy(const OpCall& op, size_t first, Sampler& sampler, DType dtype) {
  const double scale = op.real(first + 1);
  if (!(scale > 0)) reject("sigma must be positive, but is {}", scale);
  if (!is_float(dtype)) reject("needs a float dtype, but got {}", name_of(dtype));
  // In f64 the tails reach as far as eager's do.
  const Value angle = (sampler.uniform(DType::F64) - 0.5) * std::numbers::pi;
  return fma(call(Fn::Tan, angle), scale, op.real(first));
}

/// The number of trials up to the first success.
Value geometric(const OpCall& op, size_t first, Sampler& sampler, DType dtype) {
  const double p = op.real(first);
  if (!(p > 0 && p < 1)) reject("the probability must be above 0 and below 1, but is {}", p);
  require_dtype(dtype, Takes::Numbers);
  return ceil(sampler.exponential(DType::F64) * (-1 / std::log1p(-p)));
}

Value bernoulli(const OpCall& op, size_t first, Sampler& sampler, DType /*dtype*/) {
  if (!op.is_tensor(first)) {
    const double p = op.real(first);
    if (!(p >= 0 && p <= 1)) reject("the probability must be between 0 and 1, but is {}", p);
    return sampler.bernoulli(p);
  }
  const Value p = op.tensor(first).value(float_for(op.tensor(first).dtype()));
  return sampler.uniform(p.dtype()) < op.check(p, (p >= 0) & (p <= 1), ErrorKind::Runtime,
                                               "the probability must be between 0 and 1, but is ");
}

Value integers_between(Sampler& sampler, DType dtype, int64_t low, int64_t high) {
  if (low >= high) reject("the range from {} to {} is empty", low, high);
  // Where floats are further apart than 1, eager moves the bounds.
  const auto is_held = [&](int64_t bound) {
    return Scalar(bound).to(dtype).as_int() == bound &&
           (!is_float(dtype) || Scalar(bound | 1).to(dtype).as_int() == (bound | 1));
  };
  const uint64_t count = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  if (count > Sampler::kMostIntegers || !is_held(low) || !is_held(high - 1)) {
    fail(ErrorKind::Unsupported, "draws {} from {} to {}", name_of(dtype), low, high);
  }
  return sampler.integers_below(high - low) + low;
}

Value integers_below(const OpCall& op, size_t first, Sampler& sampler, DType dtype) {
  return integers_between(sampler, dtype, 0, op.integer(first));
}

Value integers(const OpCall& op, size_t first, Sampler& sampler, DType dtype) {
  if (!op.has(first + 1)) fail(ErrorKind::Unsupported, "draws integers with no upper bound");
  return integers_between(sampler, dtype, op.integer(first), op.integer(first + 1));
}

/// In eager, gradients of zero reach the tensors that a sample is drawn from or written over.
Value with_zero_gradients(const OpCall& op, Value sample) {
  std::vector<Value> inputs;
  for (size_t i = 0; i < op.operand_count() && !op.name().ends_with("_like"); ++i) {
    if (op.is_tensor(i)) inputs.push_back(op.tensor(i).operand());
  }
  return inputs.empty() ? sample : stepwise(sample, inputs);
}

Tensor draw(const OpCall& op, Distribution distribution, size_t first, DType dtype,
            const Dims& sizes, Dims strides) {
  Sampler sampler(op.draw_seed(), sizes);
  const Value sample = broadcast(distribution(op, first, sampler, dtype), sizes);
  return op.result(with_zero_gradients(op, cast(sample, compute_dtype(dtype))), dtype,
                   std::move(strides));
}

/// The parameters and the sizes come first. The dtype, layout, device and pin_memory come last.
Decomposition from_sizes(Distribution distribution, size_t parameter_count) {
  return [=](const OpCall& op) {
    const Dims sizes = op.integers(parameter_count);
    for (const int64_t size : sizes) {
      if (size < 0) reject("the sizes {} cannot be negative", to_string(sizes));
    }
    const DType usual = op.name() == "randint" ? DType::I64 : op.default_dtype();
    return draw(op, distribution, 0, op.dtype_or(op.operand_count() - 4, usual), sizes,
                contiguous_strides(sizes));
  };
}

/// The same four come last, and then a memory format.
Decomposition like_first(Distribution distribution) {
  return [=](const OpCall& op) {
    const Tensor x = op.tensor(0);
    const size_t last = op.operand_count() - 1;
    return draw(op, distribution, 1, op.dtype_or(last - 4, x.dtype()), x.sizes(),
                copy_strides(x.layout(), op.format_or(last, MemoryFormat::Preserve)));
  };
}

/// A tensor with the first operand's dtype and sizes.
Decomposition replacing_first(Distribution distribution, size_t first = 1,
                              MemoryFormat format = MemoryFormat::Preserve) {
  return [=](const OpCall& op) {
    const Tensor x = op.tensor(0);
    return draw(op, distribution, first, x.dtype(), x.sizes(), copy_strides(x.layout(), format));
  };
}

Decomposition filling_first(Distribution distribution) {
  return [=](const OpCall& op) {
    Tensor self = op.tensor(0);
    const Tensor drawn = replacing_first(distribution)(op).tensors.front();
    op.write(self, drawn.contents());
    if (op.is_tensor(1)) require_no_partial_overlap(self, op.tensor(1));
    return self;
  };
}

Tensor normal_of_tensors(const OpCall& op) {
  const Dims sizes = broadcast_sizes(op.tensor(0).sizes(), op.tensor(1).sizes());
  const DType dtype = op.tensor(op.is_tensor(0) ? 0 : 1).dtype();
  return draw(op, normal, 0, dtype, sizes, contiguous_strides(sizes));
}

}  // namespace

void add_random_ops(Table& table) {
  table.add({"rand", "rand.generator"}, from_sizes(unit_uniform, 0));
  table.add({"rand_like", "rand_like.generator"}, like_first(unit_uniform));
  table.add({"uniform"}, replacing_first(uniform));
  table.add_mutating({"uniform_"}, filling_first(uniform));

  table.add({"randn", "randn.generator"}, from_sizes(unit_normal, 0));
  table.add({"randn_like", "randn_like.generator"}, like_first(unit_normal));
  table.add({"normal.float_float"}, from_sizes(normal, 2));
  table.add({"normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor"},
            normal_of_tensors);
  table.add({"normal_functional"}, replacing_first(normal));
  table.add_mutating({"normal_"}, filling_first(normal));

  table.add({"exponential"}, replacing_first(exponential));
  table.add_mutating({"exponential_"}, filling_first(exponential));

  table.add_mutating({"log_normal_"}, filling_first(log_normal));
  table.add_mutating({"cauchy_"}, filling_first(cauchy));
  table.add_mutating({"geometric_"}, filling_first(geometric));

  table.add({"bernoulli"}, replacing_first(bernoulli, 0, MemoryFormat::Contiguous));
  table.add({"bernoulli.p"}, replacing_first(bernoulli, 1, MemoryFormat::Contiguous));
  table.add({"bernoulli.Tensor"}, replacing_first(bernoulli));
  table.add_mutating({"bernoulli_.Tensor", "bernoulli_.float"}, filling_first(bernoulli));

  table.add({"randint", "randint.generator"}, from_sizes(integers_below, 1));
  table.add({"randint.low", "randint.low_generator"}, from_sizes(integers, 2));
  table.add({"randint_like", "randint_like.generator"}, like_first(integers_below));
  table.add({"randint_like.low_dtype", "randint_like.low_generator_dtype"}, like_first(integers));
  table.add_mutating({"random_.to"}, filling_first(integers_below));
  table.add_mutating({"random_.from"}, filling_first(integers));
}

}  // namespace spotweld::ops
