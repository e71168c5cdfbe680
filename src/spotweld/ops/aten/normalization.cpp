// Layer, RMS, group, batch and instance norm.
#include <algorithm>
#include <limits>

#include "spotweld/ir/derivative.h"
#include "spotweld/ops/dependence.h"
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/statistics.h"

namespace spotweld::ops {
namespace {

using Parameter = std::optional<Tensor>;

/// The parameters' dtype, which saved statistics take too: the input's, or f32 for a 16-bit input.
DType parameter_dtype(const Tensor& x, std::initializer_list<Parameter> parameters) {
  require_dtype(x.dtype(), Takes::Floats);
  std::optional<DType> dtype;
  for (const Parameter& parameter : parameters) {
    if (!parameter) continue;
    if (!dtype)
      dtype = parameter->dtype() == compute_dtype(x.dtype()) ? parameter->dtype() : x.dtype();
    if (parameter->dtype() != dtype) {
      reject("a parameter of {} does not suit an input of {}", to_string(*parameter), to_string(x));
    }
  }
  return dtype.value_or(x.dtype());
}

/// Of what layer and batch norm save.
DType statistics_dtype(const OpCall& op, const Tensor& x,
                       std::initializer_list<Parameter> parameters) {
  const DType dtype = parameter_dtype(x, parameters);
  return op.conventions().wide_statistics ? compute_dtype(dtype) : dtype;
}

/// What is subtracted from the input, and what it is then multiplied by.
struct Standardizer {
  Value mean;
  Value inverse_deviation;
};

Standardizer standardizer(const Moments& m, double eps, DType dtype) {
  const DType computed = compute_dtype(dtype);
  return {cast(m.mean, computed), cast(1 / sqrt(m.variance() + eps), computed)};
}

/// For parameters that are shared by many elements: the weight joins the factor.
Value normalize_channels(Value x, const Standardizer& by, const Parameter& weight,
                         const Parameter& bias) {
  const Value factor = weight ? by.inverse_deviation * weight->operand() : by.inverse_deviation;
  return bias ? fma(x - by.mean, factor, bias->operand()) : (x - by.mean) * factor;
}

/// Ops named native_* also return their statistics.
Decomposition output_of(Results (*norm)(const OpCall&)) {
  return [norm](const OpCall& op) { return norm(op).tensors.front(); };
}

// Over trailing dimensions

DimSet trailing_dims(const Tensor& x, const Dims& shape,
                     std::initializer_list<Parameter> parameters) {
  if (shape.empty() || shape.size() > x.rank() ||
      !std::equal(shape.rbegin(), shape.rend(), x.sizes().rbegin())) {
    reject("the sizes of {} do not end with {}", to_string(x), to_string(shape));
  }
  for (const Parameter& parameter : parameters) {
    if (parameter && parameter->sizes() != shape) {
      reject("a parameter is {}, but normalized_shape is {}", to_string(*parameter),
             to_string(shape));
    }
  }
  return dims_below(x.rank()) & ~dims_below(x.rank() - shape.size());
}

Results layer_norm(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const Parameter weight = op.optional_tensor(2);
  const Parameter bias = op.optional_tensor(3);
  const DimSet dims = trailing_dims(x, op.integers(1), {weight, bias});
  const DType saved = statistics_dtype(op, x, {weight, bias});
  const Moments m = row_moments(x, dims);
  const Standardizer by = standardizer(m, op.real(4), x.dtype());

  Value y = (x.operand() - by.mean) * by.inverse_deviation;
  if (weight && bias) {
    y = fma(y, weight->operand(), bias->operand());
  } else if (weight || bias) {
    y = weight ? y * weight->operand() : y + bias->operand();
  }
  const Value centre = m.count > 0 ? by.mean : broadcast(y.constant_like(0), by.mean.sizes());
  return {op.result(y, x.dtype()), op.result(detach(centre), saved),
          op.result(detach(by.inverse_deviation), saved)};
}

Tensor rms_norm(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const Parameter weight = op.optional_tensor(2);
  const DimSet dims = trailing_dims(x, op.integers(1), {weight});
  require_dtype(x.dtype(), Takes::Floats);
  const double default_eps = x.dtype() == DType::F64 ? std::numeric_limits<double>::epsilon()
                                                     : std::numeric_limits<float>::epsilon();
  const Value value = x.operand();
  const Value power = mean(value * value, dims) + (op.has(3) ? op.real(3) : default_eps);

  Value y = value * (1 / sqrt(power));
  if (weight) {
    const DType dtype = promote(y.dtype(), weight->dtype());
    y = cast(y, dtype) * weight->value(dtype);
  }
  return op.result(y, x.dtype(), format_strides(x.sizes(), suggested_format(x.layout())));
}

// Over channels, which are dimension 1

/// The operand at `i`, if given, shaped to broadcast along the channels of `x`.
Parameter per_channel(const OpCall& op, size_t i, const Tensor& x) {
  const Parameter parameter = op.optional_tensor(i);
  if (!parameter) return std::nullopt;
  if (parameter->count() != x.size(1)) {
    reject("a parameter is {}, but {} has {} channels", to_string(*parameter), to_string(x),
           x.size(1));
  }
  if (parameter->rank() != 1) fail(ErrorKind::Unsupported, "a parameter is not a vector");
  return along(*parameter, 1, x.rank());
}

Tensor with_channels(const OpCall& op, bool takes_empty_batch = false) {
  Tensor x = op.tensor(0);
  if (x.rank() < 2) reject("needs at least 2 dimensions, but got {}", to_string(x));
  if (std::ranges::count(x.sizes().begin() + (takes_empty_batch ? 1 : 0), x.sizes().end(), 0) > 0)
    fail(ErrorKind::Unsupported, "the input is empty");
  return x;
}

Tensor split_channels(const Tensor& x, int64_t groups) {
  Dims sizes = x.sizes();
  sizes[1] /= groups;
  sizes.insert(sizes.begin() + 1, groups);
  return reshaped(x, sizes);
}

/// The weight is the operand at `parameters`, and the bias the next.
/// Then a value will lie channels-last in memory, whatever its strides are to the user.
bool follows_convolution(const Graph& graph, NodeId id) {
  constexpr int kLongestSearch = 48;
  NodeIds open{id};
  for (int count = 0; count < kLongestSearch && !open.empty(); ++count) {
    const Node& node = graph[open.back()];
    open.pop_back();
    if (const auto* view = node.as<prim::View>()) {
      NodeId source = node.operands[0];
      if (graph[source].is<prim::Reshape>()) source = graph[source].operands[0];
      if (graph[source].is<prim::Contract>() && node.rank() > 2 && view->steps.back()[1] == 1)
        return true;
    } else if (node.is<prim::Map>() || node.is<prim::Concat>() || node.is_marker()) {
      open.insert(open.end(), node.operands.rbegin(), node.operands.rend());
    }
  }
  return false;
}

Results group_norm(const OpCall& op, int64_t groups, size_t parameters, double eps) {
  const Tensor x = with_channels(op, /*takes_empty_batch=*/true);
  if (groups <= 0 || x.size(1) % groups != 0) {
    reject("cannot split the channels of {} into {} groups", to_string(x), groups);
  }
  const Parameter weight = per_channel(op, parameters, x);
  const Parameter bias = per_channel(op, parameters + 1, x);
  const DType saved = parameter_dtype(x, {weight, bias});
  const MemoryFormat format = suggested_format(x.layout());

  const Tensor grouped = split_channels(x, groups);
  const DimSet dims = dims_below(grouped.rank()) & ~dims_below(2);
  Standardizer by;
  Value y;
  if (format == MemoryFormat::Contiguous && !follows_convolution(op.graph(), x.operand().id())) {
    const auto split = [&](const Parameter& parameter) {
      return parameter ? Parameter(split_channels(*parameter, groups)) : std::nullopt;
    };
    by = standardizer(row_moments(grouped, dims), eps, x.dtype());
    y = reshape(normalize_channels(grouped.operand(), by, split(weight), split(bias)), x.sizes());
  } else {
    // A group is a few neighbours in each pixel. Only a sweep over all channels fills vectors.
    const Moments channels = moments(grouped, dims & ~dim_set(2));
    by = standardizer(pooled(channels, dim_set(2)), eps, x.dtype());
    Dims sizes(x.rank(), 1);
    std::copy_n(x.sizes().begin(), 2, sizes.begin());
    const auto spread = [&](Value statistic) {
      return reshape(broadcast(statistic, channels.mean.sizes()), sizes);
    };
    y = normalize_channels(x.operand(), {spread(by.mean), spread(by.inverse_deviation)}, weight,
                           bias);
  }
  // In eager these need a gradient if `y` does, though only for the parameters' sake.
  const auto statistic = [&](Value value) {
    std::vector inputs{value};
    for (const Parameter& parameter : {weight, bias}) {
      if (parameter) inputs.push_back(parameter->operand());
    }
    const auto rule = [](Value grad, Value /*y*/, std::span<const Value> all) {
      std::vector<Value> gradients(all.size());
      gradients[0] = grad;
      return gradients;
    };
    return op.result(squeeze(with_derivative(value, inputs, rule), dims), saved);
  };
  const bool keeps_format = !op.conventions().contiguous_group_norm;
  return {op.result(y, x.dtype(),
                    format_strides(x.sizes(), keeps_format ? format : MemoryFormat::Contiguous)),
          statistic(by.mean), statistic(by.inverse_deviation)};
}

/// The operands that batch norm and instance norm both start with.
struct RunningNorm {
  explicit RunningNorm(const OpCall& op)
      : op(op),
        x(with_channels(op)),
        weight(per_channel(op, 1, x)),
        bias(per_channel(op, 2, x)),
        running_mean(per_channel(op, 3, x)),
        running_variance(per_channel(op, 4, x)),
        saved(statistics_dtype(op, x, {weight, bias, running_mean, running_variance})) {
    if (running_mean.has_value() != running_variance.has_value()) {
      fail(ErrorKind::Value, "needs both running_mean and running_var, or neither");
    }
  }

  Standardizer by_running_statistics(double eps) const {
    if (!running_mean) reject("needs running_mean and running_var in evaluation mode");
    return {running_mean->operand(), 1 / sqrt(running_variance->operand() + eps)};
  }

  /// Also moves the running statistics, if any, towards those measured.
  Standardizer by_measuring(DimSet dims, double momentum, double eps) const {
    const Moments m = moments(x, dims);
    const auto update = [&](const Tensor& running, Value measured) {
      if (measured.size(0) > 1) measured = mean(measured, dim_set(0));
      const Value old = running.value(measured.dtype());
      const Value moved = detach(measured * momentum + old * (1 - momentum));
      // Eager's instance norm updates copies, and writes those back by an op that autograd sees.
      if (op.name() == "instance_norm") return op.write(running, moved);
      op.write_unseen(running, moved);
    };
    if (running_mean) {
      update(*running_mean, m.mean);
      update(*running_variance, m.variance(1));
    }
    return standardizer(m, eps, x.dtype());
  }

  /// For the schemas that go on (training, momentum, eps).
  Standardizer by_mode(DimSet dims) const {
    const double eps = op.real(7);
    return op.flag(5) ? by_measuring(dims, op.real(6), eps) : by_running_statistics(eps);
  }

  Tensor output(const Standardizer& by, MemoryFormat format) const {
    return op.result(normalize_channels(input, by, weight, bias), x.dtype(),
                     format_strides(x.sizes(), format));
  }

  const OpCall& op;
  Tensor x;
  Value input = x.operand();
  Parameter weight;
  Parameter bias;
  Parameter running_mean;
  Parameter running_variance;
  DType saved;
};

bool updates_statistics(const Call& call) {
  const auto* training = std::get_if<Scalar>(&call.operands.at(5).value);
  return std::holds_alternative<Ref>(call.operands[3].value) &&
         (training == nullptr || training->as_bool());
}

Results batch_norm(const OpCall& op) {
  const RunningNorm norm(op);
  const Layout& layout = norm.x.layout();
  const DimSet dims = dims_below(norm.x.rank()) & ~dim_set(1);
  const Standardizer by = norm.by_mode(dims);
  const auto saved = [&](Value statistic) {
    const Value vector = detach(squeeze(statistic, dims));
    const bool is_saved = op.flag(5) || op.conventions().wide_statistics;
    return op.result(is_saved ? vector : op.graph().constant(0, {0}), norm.saved);
  };
  MemoryFormat format = suggested_format(layout);
  for (const auto exact :
       {MemoryFormat::ChannelsLast, MemoryFormat::ChannelsLast3d, MemoryFormat::Contiguous}) {
    if (is_contiguous(layout, exact)) format = exact;
  }
  return {norm.output(by, format), saved(by.mean), saved(by.inverse_deviation)};
}

/// An empty input leaves the running statistics alone.
Tensor batch_norm_output(const OpCall& op) {
  const Tensor x = op.tensor(0);
  if (x.count() > 0) return batch_norm(op).tensors.front();
  std::vector<Value> parameters;
  for (size_t i = 1; i <= 4; ++i) {
    if (!op.has(i)) continue;
    const Tensor given = op.tensor(i);
    const bool is_learnt = i <= 2;
    if (given.sizes() != Dims{x.rank() > 1 ? x.size(1) : 0} || !is_float(x.dtype()) ||
        (is_learnt && given.count() == 0))
      fail(ErrorKind::Unsupported, "{} does not suit the empty input", to_string(given));
    if (is_learnt) parameters.push_back(given.operand());
  }
  return op.result(depending_on(x.value(), parameters), x.dtype());
}

/// For the forms whose schemas lack these operands at that position.
Results batch_norm_with(const OpCall& op, size_t position, std::initializer_list<Operand> missing) {
  Call whole = op.call();
  whole.operands.insert(whole.operands.begin() + static_cast<ptrdiff_t>(position), missing);
  return batch_norm(op.with(whole));
}

/// Its last result is memory that only a GPU's library uses.
Results batch_norm_with_update(const OpCall& op) {
  op.require_cpu();
  Results results = batch_norm_with(op, 5, {{Scalar(true)}});
  results.tensors.push_back(op.result(op.graph().constant(0, {0}), DType::U8));
  return results;
}

Tensor instance_norm(const OpCall& op) {
  RunningNorm norm(op);
  // Eager saves copies of what it only reads, so the originals may change before the backward pass.
  const auto copy = [](Parameter& x) {
    if (x) x = x->copy(x->sizes(), contiguous_strides(x->sizes()));
  };
  copy(norm.weight);
  if (!op.flag(5)) {
    copy(norm.running_mean);
    copy(norm.running_variance);
  }
  const DimSet dims = dims_below(norm.x.rank()) & ~dims_below(2);
  return norm.output(norm.by_mode(dims), MemoryFormat::Contiguous);
}

}  // namespace

void add_normalizations(Table& table) {
  table.add({"native_layer_norm"}, layer_norm);
  table.add({"layer_norm"}, output_of(layer_norm));
  table.add({"rms_norm"}, rms_norm);
  table.add({"native_group_norm"},
            [](const OpCall& op) { return group_norm(op, op.integer(6), 1, op.real(7)); });
  table.add({"group_norm"}, output_of([](const OpCall& op) {
              return group_norm(op, op.integer(1), 2, op.real(4));
            }));
  table.add_mutating({"native_batch_norm", "_native_batch_norm_legit"}, batch_norm,
                     updates_statistics);
  table.add({"_native_batch_norm_legit_no_training"},
            [](const OpCall& op) { return batch_norm_with(op, 5, {{Scalar(false)}}); });
  table.add({"_native_batch_norm_legit.no_stats"},
            [](const OpCall& op) { return batch_norm_with(op, 3, {Operand(), Operand()}); });
  table.add_mutating({"_batch_norm_with_update"}, batch_norm_with_update);
  table.add_mutating({"batch_norm"}, batch_norm_output, updates_statistics);
  table.add_mutating({"instance_norm"}, instance_norm, updates_statistics);
}

}  // namespace spotweld::ops
