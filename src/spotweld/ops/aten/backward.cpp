// The ops that PyTorch's own derivatives call, which a program has if it takes a gradient itself.
// Most are built by differentiating the forward op's entry, so each derivative is written once.
#include <algorithm>

#include "spotweld/ops/dependence.h"
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/schemas.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/statistics.h"
#include "spotweld/ops/tape.h"

namespace spotweld::ops {
namespace {

Tape tape_for(const OpCall& op) {
  return {op.graph(), static_cast<int>(op.graph().origins().size()) - 1};
}

std::string_view name_in(std::string_view parameter) {
  return parameter.substr(parameter.find(' ') + 1);
}

std::optional<size_t> position_of(const OpCall& op, std::string_view name) {
  const std::vector<std::string_view> parameters = each_parameter(known_parameters(op.call().op));
  const auto found = std::ranges::find(parameters, name, name_in);
  return found == parameters.end() ? std::nullopt : std::optional(found - parameters.begin());
}

/// A call's last operand says which gradients it wants. PyTorch gives the first in any case.
Dims wanted_by(const OpCall& op) {
  const Dims mask = op.integers(op.operand_count() - 1);
  if (mask.empty() || mask[0] == 0) fail(ErrorKind::Unsupported, "omits the input's gradient");
  return mask;
}

/// A forward op, with the operands of the same names in a call of its backward op.
class Forward {
 public:
  Forward(const OpCall& backward, std::string_view name)
      : backward_(backward), frame_(backward.inner_frame()), tape_(tape_for(backward)) {
    call_.op = name;
    for (const std::string_view parameter : each_parameter(known_parameters(name))) {
      const std::optional<size_t> at = position_of(backward, name_in(parameter));
      Operand& operand = call_.operands.emplace_back();
      if (at && backward.has(*at)) operand = operand_like(*at, parameter);
    }
  }

  void set(size_t i, std::span<const int64_t> sizes) { call_.operands.at(i) = list_of(sizes); }

  /// The operand whose gradient is wanted. Any value will do if the op is linear in it.
  void watch(size_t i, Value value, const Layout& like) {
    if (!is_float(value.dtype())) fail(ErrorKind::Unsupported, "differentiates integers");
    call_.operands.at(i) =
        add(Tensor::fresh(tape_.watch(value), value.dtype(), copy_strides(like)));
  }
  void watch(size_t i, const Tensor& x) { watch(i, x.value(), x.layout()); }

  std::vector<Value> gradients() { return gradients(backward_.tensor(0).value()); }
  std::vector<Value> gradients(Value cotangent) {
    const Tensor y = op_table().find(call_.op)->decompose(OpCall(frame_, call_)).tensors.front();
    return tape_.gradients(y.value(), cotangent);
  }

 private:
  Operand add(const Tensor& x) {
    frame_.values.emplace_back(x);
    return {Ref{static_cast<int>(frame_.values.size()) - 1}};
  }

  Operand operand_like(size_t i, std::string_view parameter) {
    if (parameter.starts_with("Tensor")) return add(backward_.tensor(i));
    if (parameter.starts_with("str")) return {backward_.text(i)};
    if (parameter.find('[') == std::string_view::npos) return {backward_.scalar(i)};
    Operand::List list;
    for (const Scalar each : backward_.scalars(i)) list.emplace_back().value = each;
    return {std::move(list)};
  }

  const OpCall& backward_;
  Frame frame_;
  Tape tape_;
  Call call_;
};

/// Images keep their format, and all else is contiguous.
Tensor gradient_like(const OpCall& op, Value gradient, const Tensor& like) {
  return op.result(gradient, like.dtype(),
                   format_strides(gradient.sizes(), suggested_format(like.layout())));
}

// These take the cotangent first.

/// Then the forward op's input.
Decomposition elementwise(std::string forward) {
  return [forward = std::move(forward)](const OpCall& op) {
    const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::Floats);
    Forward call(op, forward);
    call.watch(0, broadcast(op.tensor(1).value(), x.sizes()), Layout::contiguous(x.sizes()));
    return x.result(call.gradients(broadcast(x[0], x.sizes()))[0]);
  };
}

/// Even that of a linear op has the input in its history, as in eager.
Tensor input_gradient(const OpCall& op, Forward& call) {
  const Tensor x = op.tensor(1);
  call.watch(0, x);
  return gradient_like(op, depending_on(call.gradients()[0], {x.value()}), x);
}

Decomposition by_input(std::string forward) {
  return [forward = std::move(forward)](const OpCall& op) {
    Forward call(op, forward);
    return input_gradient(op, call);
  };
}

/// Of a linear op, whose input is known only by its sizes.
Value transposed(const OpCall& op, Forward& call, const Dims& sizes) {
  call.watch(0, op.graph().constant(Scalar(0).to(op.tensor(0).dtype()), sizes),
             Layout::contiguous(sizes));
  return call.gradients()[0];
}

Decomposition of_adaptive_pooling(std::string forward) {
  return [forward = std::move(forward)](const OpCall& op) {
    const Dims sizes = op.tensor(0).sizes();
    const size_t pooled = std::min<size_t>(forward.ends_with("2d") ? 2 : 3, sizes.size());
    Forward call(op, forward);
    call.set(1, std::span(sizes).last(pooled));
    return input_gradient(op, call);
  };
}

Decomposition of_view(std::string forward) {
  return [forward = std::move(forward)](const OpCall& op) {
    Forward call(op, forward);
    return op.result(transposed(op, call, op.integers(1)), op.tensor(0).dtype());
  };
}

Decomposition of_resizing(std::string forward) {
  return [forward = std::move(forward)](const OpCall& op) {
    Forward call(op, forward);
    return gradient_like(op, transposed(op, call, op.integers(2)), op.tensor(0));
  };
}

Tensor of_embedding(const OpCall& op) {
  const Tensor grad = op.tensor(0);
  if (grad.rank() == 0) reject("the gradient has no dimensions");
  Forward call(op, "embedding");
  return op.result(transposed(op, call, {op.integer(2), grad.sizes().back()}), grad.dtype());
}

/// By the two tensors that follow the cotangent.
Results by_both(const OpCall& op, std::string_view forward) {
  Forward call(op, forward);
  call.watch(0, op.tensor(1));
  call.watch(1, op.tensor(2));
  const std::vector<Value> gradients = call.gradients();
  return {gradient_like(op, gradients[0], op.tensor(1)),
          gradient_like(op, gradients[1], op.tensor(2))};
}

/// Whether PyTorch gives the gradients that are not wanted depends on its kernel.
void require_all_wanted(const OpCall& op) {
  if (std::ranges::count(wanted_by(op), 0) > 0) fail(ErrorKind::Unsupported, "omits a gradient");
}

Results of_convolution(const OpCall& op) {
  require_all_wanted(op);
  Results results = by_both(op, "convolution");
  const Tensor grad = op.tensor(0);
  const DimSet others = dims_below(grad.rank()) & ~dim_set(1);
  results.tensors.push_back(op.result(squeeze(sum(grad.operand(), others), others), grad.dtype()));
  return results;
}

Decomposition of_sampling(std::string forward) {
  return [forward = std::move(forward)](const OpCall& op) {
    require_all_wanted(op);
    Results results = by_both(op, forward);
    for (Tensor& x : results.tensors) x = contiguous(x);
    return results;
  };
}

/// The gradients of a norm's input, weight and bias. Its statistics depend on the input, which
/// matters at the second order. They come without its epsilon, so that is worked out from `rstd`.
Results of_norm(const OpCall& op, const std::function<Value(Value)>& normalize, size_t weight,
                const Dims& affine_sizes) {
  const Dims wanted = wanted_by(op);
  const Tensor x = op.tensor(1);
  require_dtype(x.dtype(), Takes::Floats);
  if (wanted.size() != 3 || x.count() == 0 || (!op.has(weight) && wanted[1] + wanted[2] > 0))
    fail(ErrorKind::Unsupported, "its input is empty, or it has a bias and no weight");
  Tape tape = tape_for(op);
  Value y = normalize(tape.watch(x.operand()));
  if (op.has(weight)) {
    const Value scale = tape.watch(op.tensor(weight).operand(y.dtype()));
    const Value shift = tape.watch(op.graph().constant(Scalar(0).to(y.dtype()), scale.sizes()));
    y = y * reshape(scale, affine_sizes) + reshape(shift, affine_sizes);
  }
  const std::vector<Value> gradients = tape.gradients(y, op.tensor(0).value());
  Results results = gradient_like(op, gradients[0], x);
  for (size_t i = 1; i < 3; ++i) {
    if (wanted[i] != 0)
      results.tensors.push_back(op.result(gradients[i], op.tensor(weight).dtype()));
  }
  return results;
}

Value standardized(Value x, DimSet dims, const Tensor& rstd) {
  const Value centred = x - mean(x, dims);
  const Value variance = mean(centred * centred, dims);
  const Value factor = detach(reshape(rstd.value(x.dtype()), variance.sizes()));
  const Value epsilon = detach(1 / (factor * factor) - variance);
  return centred / sqrt(variance + epsilon);
}

Dims along_channels(const Tensor& x) {
  if (x.rank() < 2) reject("the input {} has no channels", to_string(x));
  Dims sizes(x.rank(), 1);
  sizes[1] = x.size(1);
  return sizes;
}

Results of_layer_norm(const OpCall& op) {
  const Dims sizes = op.integers(2);
  const size_t rank = op.tensor(1).rank();
  const DimSet dims = dims_below(rank) & ~dims_below(rank - std::min(rank, sizes.size()));
  Results results =
      of_norm(op, [&](Value x) { return standardized(x, dims, op.tensor(4)); }, 5, sizes);
  results.tensors[0] = contiguous(results.tensors[0]);
  return results;
}

Results of_group_norm(const OpCall& op) {
  const auto normalize = [&](Value x) {
    const int64_t groups = op.integer(8);
    const Value rows = reshape(x, {x.size(0), groups, x.size(1) / groups, op.integer(7)});
    return reshape(standardized(rows, dim_set(2) | dim_set(3), op.tensor(3)), x.sizes());
  };
  return of_norm(op, normalize, 4, along_channels(op.tensor(1)));
}

Results of_batch_norm(const OpCall& op) {
  const Dims channels = along_channels(op.tensor(1));
  const auto normalize = [&](Value x) {
    if (op.flag(7)) return standardized(x, dims_below(x.rank()) & ~dim_set(1), op.tensor(6));
    const auto running = [&](size_t i) { return reshape(op.tensor(i).value(x.dtype()), channels); };
    return (x - running(3)) / sqrt(running(4) + op.real(8));
  };
  return of_norm(op, normalize, 2, channels);
}

// These get the forward op's result instead of its input.

Tensor of_threshold(const OpCall& op) {
  const Elementwise x(op, {op.tensor(1), op.tensor(0)}, Takes::Floats);
  return x.result(select(x[0] <= x.parameter(op.scalar(2)), 0, x[1]));
}

Tensor of_elu(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0), op.tensor(5)}, Takes::Floats);
  const double scale = op.real(2);
  const double reach = op.real(1) * scale;
  const double rate = op.real(3);
  const Value below = op.flag(4) ? x[1] + reach : exp(select(x[1] > 0, 0, x[1]) * rate) * reach;
  return x.result(x[0] * select(x[1] > 0, scale, below * rate));
}

}  // namespace

void add_backward_ops(Table& table) {
  const auto add_all = [&](Decomposition (*kind)(std::string), Table::Names names) {
    for (const std::string_view name : names) {
      const std::string_view stem = name.substr(0, name.find('.'));
      table.add({std::string(stem) + "_backward"}, kind(std::string(name)));
    }
  };
  add_all(elementwise, {"gelu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu",
                        "mish", "silu", "softplus", "softshrink"});
  add_all(of_adaptive_pooling, {"_adaptive_avg_pool2d", "_adaptive_avg_pool3d"});
  add_all(by_input,
          {"avg_pool2d", "avg_pool3d", "glu", "huber_loss", "max_pool2d_with_indices",
           "max_pool3d_with_indices", "mse_loss", "nll_loss", "nll_loss2d", "reflection_pad1d",
           "reflection_pad2d", "reflection_pad3d", "replication_pad1d", "replication_pad2d",
           "replication_pad3d", "smooth_l1_loss"});
  add_all(of_view, {"diagonal", "select.int", "slice.Tensor"});
  add_all(of_resizing,
          {"upsample_bicubic2d", "upsample_bilinear2d", "upsample_linear1d", "upsample_nearest1d",
           "upsample_nearest2d", "upsample_nearest3d", "upsample_trilinear3d"});
  add_all(of_sampling, {"grid_sampler_2d", "grid_sampler_3d"});
  table.add({"embedding_dense_backward"}, of_embedding);
  table.add({"convolution_backward"}, of_convolution, *table.find("convolution")->library);
  table.add({"native_layer_norm_backward"}, of_layer_norm);
  table.add({"native_group_norm_backward"}, of_group_norm);
  table.add({"native_batch_norm_backward"}, of_batch_norm);
  table.add({"threshold_backward"}, of_threshold);
  table.add({"elu_backward"}, of_elu);
  table.add({"tanh_backward"},
            binary(Takes::Floats, [](Value grad, Value y) { return grad * fma(-y, y, 1); }));
  table.add({"sigmoid_backward"},
            binary(Takes::Floats, [](Value grad, Value y) { return grad * (1 - y) * y; }));
  // Unlike `detach`, it makes no alias, so it needs no tensor of its own.
  table.add({"spotweld::detached_copy"}, [](const OpCall& op) {
    const Tensor x = op.tensor(0);
    return op.result(detach(x.value()), x.dtype(), copy_strides(x.layout()));
  });
}

}  // namespace spotweld::ops
