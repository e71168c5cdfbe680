// The losses that PyTorch does not build from other ops, and cross entropy, which fuses best whole.
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/selection.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/statistics.h"

namespace spotweld::ops {
namespace {

enum class LossReduction : uint8_t { None, Mean, Sum };

LossReduction reduction_at(const OpCall& op, size_t i) {
  const int64_t code = op.integer(i);
  if (code < 0 || code > 2) fail(ErrorKind::Unsupported, "there is no reduction {}", code);
  return static_cast<LossReduction>(code);
}

Value total(Value x) { return squeeze(sum(x, dims_below(x.rank())), dims_below(x.rank())); }

/// Applies the reduction that operand `i` asks for.
Tensor reduced(const OpCall& op, size_t i, const Tensor& losses) {
  const LossReduction reduction = reduction_at(op, i);
  if (reduction == LossReduction::None) return losses;
  const Value all = total(losses.operand());
  return op.result(reduction == LossReduction::Mean ? all / losses.count() : all, losses.dtype());
}

/// A loss of the difference between input and target, with one more parameter or none.
Decomposition distance_loss(Value (*formula)(Value difference, double parameter)) {
  return [formula](const OpCall& op) {
    const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::Floats);
    return reduced(op, 2, x.result(formula(x[0] - x[1], op.has(3) ? op.real(3) : 0)));
  };
}

/// Like clamp, but as in eager its own derivative is 0 on the bounds.
Value limited(Value x, double bound) {
  return select(abs(x) >= bound, detach(clamp(x, -bound, bound)), x);
}

Value smooth_l1(Value difference, double beta) {
  if (!(beta >= 0)) reject("beta cannot be negative, but is {}", beta);
  const Value size = abs(difference);
  if (beta == 0) return size;
  return with_derivative(
      select(size < beta, 0.5 * size * size / beta, size - 0.5 * beta), difference,
      [beta](Value grad, Value d, Value /*y*/) { return grad * limited(d / beta, 1); });
}

Value huber(Value difference, double delta) {
  if (!(delta > 0)) reject("delta must be positive, but is {}", delta);
  const Value size = abs(difference);
  return with_derivative(
      select(size < delta, 0.5 * size * size, delta * (size - 0.5 * delta)), difference,
      [delta](Value grad, Value d, Value /*y*/) { return grad * limited(d, delta); });
}

/// Eager computes this one into a tensor made like the input.
Results huber_loss(const OpCall& op) {
  const Tensor input = op.tensor(0);
  if (op.tensor(1).dtype() != input.dtype() || op.tensor(1).sizes() != input.sizes()) {
    fail(ErrorKind::Unsupported, "mixes {} with {}", to_string(input), to_string(op.tensor(1)));
  }
  const bool is_reduced = reduction_at(op, 2) != LossReduction::None;
  return is_reduced ? distance_loss(huber)(op) : keeping_strides(distance_loss(huber))(op);
}

/// Two-class losses take the target and the weights in the input's dtype, and never broadcast it.
Value like_input(const OpCall& op, size_t i) {
  const Tensor input = op.tensor(0);
  const Tensor x = op.tensor(i);
  require_dtype(input.dtype(), Takes::Floats);
  if (x.dtype() != input.dtype() || (i == 1 && x.sizes() != input.sizes())) {
    fail(ErrorKind::Unsupported, "mixes {} with {}", to_string(input), to_string(x));
  }
  return broadcast(x.operand(), input.sizes());
}

Tensor binary_cross_entropy(const OpCall& op) {
  const auto probability = [&](size_t i, const char* what) {
    const Value p = like_input(op, i);
    return op.check(p, (p >= 0) & (p <= 1), ErrorKind::Runtime, what, " is not between 0 and 1");
  };
  const Value x = probability(0, "the input ");
  const Value target = probability(1, "the target ");
  Value loss = (target - 1) * fast_max(log1p(-x), -100) - target * fast_max(log(x), -100);
  loss = with_derivatives(loss, x, target, [](Value grad, Value p, Value t, Value /*y*/) {
    return std::array{grad * (p - t) / fast_max((1 - p) * p, 1e-12), grad * (log1p(-p) - log(p))};
  });
  if (op.has(2)) loss = loss * like_input(op, 2);
  const Tensor input = op.tensor(0);
  return reduced(op, 3, op.result(loss, input.dtype(), copy_strides(input.layout())));
}

Tensor binary_cross_entropy_with_logits(const OpCall& op) {
  const Value x = like_input(op, 0);
  const Value target = like_input(op, 1);
  const Value boost = op.has(3) ? like_input(op, 3) : x.constant_like(1);
  const Value scale = op.has(3) ? fma(boost - 1, target, 1) : boost;
  const auto rule = [](Value grad, Value /*y*/, std::span<const Value> inputs) {
    const Value logit = inputs[0];
    const Value positive = inputs[1] * inputs[2];
    return std::vector{grad * fma(1 - inputs[1] + positive, sigmoid(logit), -positive),
                       grad * (log_sigmoid(-logit) - inputs[2] * log_sigmoid(logit)), Value()};
  };
  Value loss = with_derivative((1 - target) * x - log_sigmoid(x) * scale, {x, target, boost}, rule);
  if (op.has(2)) loss = loss * like_input(op, 2);
  const Elementwise one_less_target(op, {Tensor::wrap(op.graph(), 1), op.tensor(1)}, Takes::Floats);
  return reduced(op, 4, one_less_target.result(loss));
}

Tensor soft_margin_loss(const OpCall& op) {
  const Value loss = log1p_exp(-like_input(op, 0) * like_input(op, 1));
  return reduced(op, 2, Elementwise(op, {op.tensor(0)}, Takes::Floats).result(loss));
}

/// (input, target, p, margin, weight, reduction)
Tensor multi_margin_loss(const OpCall& op) {
  const Tensor input = op.tensor(0);
  const Tensor target = op.tensor(1);
  if (op.real(2) != 1 && op.real(2) != 2) reject("p must be 1 or 2, but is {}", op.real(2));
  if (input.rank() > 2 || input.count() == 0 || !is_float(input.dtype()) || is_half(input.dtype()))
    fail(ErrorKind::Unsupported, "eager may not take {}", to_string(input));
  const int64_t classes = at_least_vector(input).sizes().back();
  const Tensor rows = reshaped(input, {input.count() / classes, classes});
  if (target.dtype() != DType::I64 || target.rank() > 1 || target.count() != rows.size(0))
    reject("{} needs one i64 class for each row, but got {}", to_string(input), to_string(target));
  const Selection right = select_along(op, rows, 1, reshaped(target, {rows.size(0), 1}));
  const Value x = rows.operand();
  const Value gap = op.parameter(3, x.dtype()) - right.read(x) + x;
  const Value is_other = ne(positions(op.graph(), rows.sizes(), 1), right.where[1]);
  const Value excess = select(is_other & (gap > 0), gap, 0);
  Value losses = sum(op.real(2) == 1 ? excess : excess * excess, dim_set(1)) / classes;
  if (const auto weight = op.optional_tensor(4)) {
    require_same_dtype(input, *weight);
    if (weight->rank() > 1 || weight->count() != classes)
      reject("the weight is {}, but there are {} classes", to_string(*weight), classes);
    losses = losses * detach(gather(at_least_vector(*weight).operand(), {right.where[1]}));
  }
  return reduced(op, 5, op.result(reshape(losses, target.sizes()), input.dtype()));
}

/// The operands (input, target, weight, reduction, ignore_index) of a loss over classes.
/// Values keep the class dimension, with size 1 where they do not vary along it.
class ClassLoss {
 public:
  explicit ClassLoss(const OpCall& op) : op_(op), input_(op.tensor(0)), target_(op.tensor(1)) {
    if (input_.rank() == 0) fail(ErrorKind::Unsupported, "the input has no dimensions");
    if (input_.count() == 0) fail(ErrorKind::Unsupported, "the input is empty");
    require_dtype(input_.dtype(), Takes::Floats);
    dim_ = input_.rank() == 1 ? 0 : 1;
    if (!op.has(2)) return;
    const Tensor weight = op.tensor(2);
    if (weight.sizes() != Dims{classes()}) {
      reject("the weight is {}, but there are {} classes", to_string(weight), classes());
    }
    if (weight.dtype() != input_.dtype()) fail(ErrorKind::Unsupported, "mixes dtypes");
    weights_ = along(weight, dim_, input_.rank()).operand();
  }

  Results negative_log_likelihood() const {
    const Labels labels = read_labels();
    const Value losses = -pick(input_.operand(), labels.index) * labels.weight;
    const Value weight = total(labels.weight);
    const bool idle = reduction_at(op_, 3) == LossReduction::None && input_.rank() > 1;
    return {finish(select(labels.counts, losses, 0), weight),
            op_.result(idle ? weight.constant_like(0) : weight, input_.dtype())};
  }

  Tensor cross_entropy(double smoothing) const {
    if (!(smoothing <= 1)) reject("label_smoothing must be at most 1, but is {}", smoothing);
    const Value x = input_.operand();
    const Value log_probabilities = log_softmax(x, dim_set(dim_));
    const double spread = smoothing / static_cast<double>(classes());
    if (target_.sizes() == input_.sizes()) {
      Value target = read_probabilities();
      // Eager saves the smoothed target, and not the user's.
      if (smoothing > 0) target = distinct(fma(target, 1 - smoothing, spread));
      return finish(-sum_over_classes(log_probabilities * target),
                    x.constant_like(x.count() / classes()));
    }
    const Labels labels = read_labels();
    Value losses = -pick(log_probabilities, labels.index) * labels.weight;
    if (smoothing > 0) {
      losses = losses * (1 - smoothing) - sum_over_classes(log_probabilities) * spread;
    }
    return finish(select(labels.counts, losses, 0), total(labels.weight));
  }

 private:
  struct Labels {
    Value counts;  ///< False where the target is ignore_index.
    Value index;
    Value weight;  ///< 0 where it does not count.
  };

  int64_t classes() const { return input_.size(dim_); }

  Labels read_labels() const {
    if (target_.dtype() != DType::I64) {
      fail(ErrorKind::Unsupported, "the class indices are {}", to_string(target_));
    }
    if (target_.sizes() != without_dims(input_, dim_set(dim_)).sizes()) {
      fail(ErrorKind::Unsupported, "the target {} does not match the input {}", to_string(target_),
           to_string(input_));
    }
    const Value target = unsqueeze(target_, dim_).value();
    Value counts = ne(target, op_.integer(4));
    const Value is_class = (target >= 0) & (target < classes());
    const Value index = op_.check(target, ~counts | is_class, ErrorKind::Index, "target ",
                                  fmt::format(" is out of range for {} classes", classes()));
    if (op_.conventions().masks_bad_indices) counts = counts & is_class;
    const Value weight = weights_
                             ? pick(broadcast(*weights_, input_.sizes()), index)
                             : op_.graph().constant(Scalar(1).to(compute_dtype(input_.dtype())));
    return {counts, index, select(counts, weight, 0)};
  }

  Value read_probabilities() const {
    if (!is_float(target_.dtype()) || op_.integer(4) >= 0) {
      reject(
          "class probabilities must be floats and cannot be ignored, but got {} and "
          "ignore_index {}",
          to_string(target_), op_.integer(4));
    }
    if (target_.dtype() != input_.dtype()) fail(ErrorKind::Unsupported, "mixes dtypes");
    return target_.operand();
  }

  Value pick(Value x, Value index) const { return gather(x, positions_with(index, dim_)); }

  Value sum_over_classes(Value x) const { return sum(weights_ ? x * *weights_ : x, dim_set(dim_)); }

  Tensor finish(Value losses, Value mean_divisor) const {
    const LossReduction reduction = reduction_at(op_, 3);
    Value loss = reduction == LossReduction::None ? squeeze(losses, dim_set(dim_)) : total(losses);
    if (reduction == LossReduction::Mean) loss = loss / mean_divisor;
    return op_.result(loss, input_.dtype());
  }

  const OpCall& op_;
  Tensor input_;
  Tensor target_;
  size_t dim_ = 0;
  std::optional<Value> weights_;
};

}  // namespace

void add_losses(Table& table) {
  table.add({"mse_loss"}, distance_loss([](Value d, double /*unused*/) { return d * d; }));
  table.add({"smooth_l1_loss"}, distance_loss(smooth_l1));
  table.add({"huber_loss"}, huber_loss);
  table.add({"binary_cross_entropy"}, binary_cross_entropy);
  table.add({"binary_cross_entropy_with_logits"}, binary_cross_entropy_with_logits);
  table.add({"multi_margin_loss"}, multi_margin_loss);
  table.add({"soft_margin_loss"}, soft_margin_loss);
  table.add({"nll_loss_forward", "nll_loss2d_forward"},
            [](const OpCall& op) { return ClassLoss(op).negative_log_likelihood(); });
  table.add({"nll_loss", "nll_loss2d", "nll_loss_nd"}, [](const OpCall& op) {
    return ClassLoss(op).negative_log_likelihood().tensors.front();
  });
  table.add({"cross_entropy_loss"},
            [](const OpCall& op) { return ClassLoss(op).cross_entropy(op.real(5)); });
}

}  // namespace spotweld::ops
