// Dropout. As in eager, it multiplies by its mask, so a dropped infinity or NaN gives NaN.
#include <cmath>

#include "spotweld/ir/sampler.h"
#include "spotweld/ops/composer.h"
#include "spotweld/ops/elementwise.h"

namespace spotweld::ops {
namespace {

struct Variant {
  std::string_view name;
  bool whole_channels;
  /// Sets what it drops to SELU's limit, and then restores the mean and variance.
  bool self_normalizing;
};

double drop_probability(const OpCall& op) {
  const double p = op.real(1);
  if (!(p >= 0 && p <= 1)) reject("the probability must be between 0 and 1, but is {}", p);
  return p;
}

bool drops_nothing(const OpCall& op) {
  return drop_probability(op) == 0 || !op.flag(2) || op.tensor(0).count() == 0;
}

Layout mask_layout(const Tensor& x, bool whole_channels) {
  if (!whole_channels) return {x.sizes(), copy_strides(x.layout())};
  if (x.rank() < 2) reject("needs a batch and channels, but got {}", to_string(x));
  Dims sizes(x.rank(), 1);
  std::copy_n(x.sizes().begin(), 2, sizes.begin());
  return Layout::contiguous(sizes);
}

Tensor dropout(const OpCall& op, const Variant& variant) {
  const Tensor x = op.tensor(0);
  const DType dtype = x.dtype();
  const double p = drop_probability(op);
  if (!is_float(dtype)) fail(ErrorKind::Unsupported, "drops elements of {}", name_of(dtype));
  if (p == 1) return Elementwise(op, {x}, dtype).result(x.operand() * 0);

  const Layout mask = mask_layout(x, variant.whole_channels);
  const Value keep = Sampler(op.draw_seed(), mask.sizes).bernoulli(1 - p);
  // Eager keeps these numbers in tensors of the input's dtype, unless it has a kernel of its own.
  const bool is_wide = op.conventions().wide_numbers && variant.name == "dropout" &&
                       op.name() != in_place_name(variant.name);
  const auto choose = [&](double if_kept, double if_dropped) {
    const auto number = [&](double value) {
      return Scalar(value).to(is_wide ? compute_dtype(dtype) : dtype);
    };
    return select(keep, x.operand().constant_like(number(if_kept)), number(if_dropped));
  };
  const Dims strides = elementwise_strides(x.sizes(), {x.layout(), mask});
  if (!variant.self_normalizing) {
    const double kept = Scalar(1 - p).to(compute_dtype(dtype)).as_double();
    return op.result(x.operand() * choose(1 / kept, 0), dtype, strides);
  }
  constexpr double kSeluLimit = 1.7580993408473766;
  const double scale = 1 / std::sqrt((kSeluLimit * kSeluLimit * p + 1) * (1 - p));
  const Value scaled = x.operand() * choose(scale, 0);
  return op.result(scaled + choose(kSeluLimit * scale * p, kSeluLimit * scale * (p - 1)), dtype,
                   strides);
}

Tensor scale_kept(const OpCall& op, const Tensor& x, const Tensor& mask, double scale) {
  if (!is_float(x.dtype()) || mask.dtype() != DType::Bool) {
    fail(ErrorKind::Unsupported, "masks {} by {}", to_string(x), to_string(mask));
  }
  const Value value = x.operand();
  return Elementwise(op, {x, mask}, x.dtype())
      .result(value * select(mask.value(), value.constant_like(scale), 0));
}

Results native_dropout(const OpCall& op) {
  const Tensor x = op.tensor(0);
  if (x.count() == 0) fail(ErrorKind::Unsupported, "the mask of an empty tensor has its dtype");
  const Dims strides = copy_strides(x.layout());
  if (op.has(2) && !op.flag(2)) {
    return {x.copy(x.sizes(), strides),
            op.result(op.graph().constant(true, x.sizes()), DType::Bool, strides)};
  }
  const double kept = 1 - drop_probability(op);
  if (kept == 0 && op.conventions().full_dropout_gives_zeros && is_float(x.dtype())) {
    const Value zeros = broadcast(x.operand().constant_like(0), x.sizes());
    return {op.result(stepwise(zeros, {x.operand()}), x.dtype(), strides),
            op.result(op.graph().constant(false, x.sizes()), DType::Bool, strides)};
  }
  const Tensor mask =
      op.result(Sampler(op.draw_seed(), x.sizes()).bernoulli(kept), DType::Bool, strides);
  return {scale_kept(op, x, mask, kept == 0 ? 0 : 1 / kept), mask};
}

}  // namespace

void add_dropout(Table& table) {
  for (const Variant variant :
       {Variant{"dropout", false, false}, Variant{"feature_dropout", true, false},
        Variant{"alpha_dropout", false, true}, Variant{"feature_alpha_dropout", true, true}}) {
    table.add({variant.name}, [variant](const OpCall& op) {
      return drops_nothing(op) ? op.tensor(0) : dropout(op, variant);
    });
    table.add_mutating({std::string(variant.name) + "_"}, [variant](const OpCall& op) {
      if (!drops_nothing(op)) op.write(op.tensor(0), dropout(op, variant).operand());
      return op.tensor(0);
    });
  }
  table.add({"native_dropout"}, native_dropout);
  table.add({"native_dropout_backward"}, [](const OpCall& op) {
    const Tensor grad = op.tensor(0);
    if (is_float(grad.dtype())) return scale_kept(op, grad, op.tensor(1), op.real(2));
    op.require_cpu();
    Composer call(op);
    return call("mul.Scalar", {call("mul.Tensor", {grad, op.tensor(1)}), op.real(2)});
  });
}

}  // namespace spotweld::ops
