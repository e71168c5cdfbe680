// Recurrent layers. The input's products are made for all steps at once, and a loop does the rest.
#include "spotweld/ir/sampler.h"
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/loop.h"
#include "spotweld/ops/products.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

constexpr Library kRecurrences{"recurrent layers"};

/// One of the `count` equal parts of the last dimension.
Value part(Value x, int64_t which, int64_t count) {
  const int64_t width = x.sizes().back() / count;
  return slice(x, x.rank() - 1, which * width, width);
}

/// The gates before their activations, from the products of the input and of the hidden state.
Value add_gates(Value from_input, Value from_hidden) { return from_hidden + from_input; }

/// The reset gate scales only the hidden state's share of the last.
Value gru_gates(Value from_input, Value from_hidden) {
  const int64_t width = from_input.sizes().back() / 3;
  const Value shared = pad(columns(from_input, 0, 2 * width), from_input.rank() - 1, 0, width, 0);
  return concat({from_hidden + shared, last_columns(from_input, width)}, from_input.rank() - 1);
}

struct Cell {
  Value (*step)(Value state, Value gates);
  int64_t gates = 1;
  int64_t states = 1;  ///< They lie side by side, and the hidden state is first.
  Value (*join)(Value from_input, Value from_hidden) = add_gates;
};

Value tanh_step(Value /*state*/, Value gates) { return tanh(gates); }

Value relu_step(Value /*state*/, Value gates) { return select(gates <= 0, 0, gates); }

Value gru_step(Value state, Value gates) {
  const Value reset = sigmoid(part(gates, 0, 4));
  const Value kept = sigmoid(part(gates, 1, 4));
  const Value fresh = tanh(part(gates, 3, 4) + part(gates, 2, 4) * reset);
  return (state - fresh) * kept + fresh;
}

Value lstm_step(Value state, Value gates) {
  const Value kept = sigmoid(part(gates, 1, 4)) * last_columns(state, gates.sizes().back() / 4);
  const Value taken = sigmoid(part(gates, 0, 4));
  const Value memory = kept + taken * tanh(part(gates, 2, 4));
  const Value shown = sigmoid(part(gates, 3, 4));
  return concat({shown * tanh(memory), memory}, state.rank() - 1);
}

/// Sequences that are stored step by step, each step with only those that have not ended.
class Packing {
 public:
  Packing(const OpCall& op, int64_t batch) : graph_(op.graph()), rows_(op.tensor(0).size(0)) {
    // The loop also computes the steps after a sequence's end.
    constexpr int64_t kMostPadding = 3;
    constexpr int64_t kFewSlots = 4096;
    const Tensor counts = op.tensor(1);
    if (counts.rank() != 1 || counts.dtype() != DType::I64 || counts.count() == 0)
      fail(ErrorKind::Unsupported, "has the batch sizes {}", to_string(counts));
    if (counts.count() * batch > kMostPadding * rows_ + kFewSlots)
      op.decline("most of its sequences are far shorter than the longest");
    const Value sizes = counts.value();
    const Value ends = scan({Fn::Add, 0}, sizes);
    const Value step = graph_.iota(sizes.count());
    op.check(sizes,
             (sizes > 0) & (sizes <= pad(sizes, 0, 1, -1, batch)) &
                 ((step > 0) | eq(sizes, batch)) & ((step < sizes.count() - 1) | eq(ends, rows_)),
             ErrorKind::Runtime, "the batch size ",
             fmt::format(" is wrong: they must fall from {}, and add up to {}", batch, rows_));
    pointers_ = pad(ends, 0, 1, 0, 0);
    const Value sequence = positions(graph_, {sizes.count(), batch, 1}, 1);
    is_running_ = sequence < reshape(sizes, {sizes.count(), 1, 1});
    row_ = sequence + reshape(ends - sizes, {sizes.count(), 1, 1});
  }

  /// [steps, batch, 1]
  Value is_running() const { return is_running_; }

  Value padded(Value x) const {
    return select(is_running_, gather(x, {row_, graph_.iota(x.size(1))}), 0);
  }

  Value packed(Value x) const {
    const Value step = segment_ids(pointers_, rows_);
    const Value sequence = graph_.iota(rows_) - gather(pointers_, {step});
    return gather(x, {unsqueeze(step, 1), unsqueeze(sequence, 1), graph_.iota(x.size(2))});
  }

 private:
  Graph& graph_;
  int64_t rows_;
  Value pointers_;
  Value is_running_;
  Value row_;
};

/// What a step's body needs to know. Its operands are the state, the input's projection, whether
/// each sequence is running, the hidden weights, their bias, and the weights of the projection.
struct Step {
  Cell cell;
  bool is_packed;
  bool has_biases;
  bool projects;

  Value gates(std::span<const Value> operands) const {
    const auto weights = operands.subspan(is_packed ? 3 : 2);
    const Value hidden = matmul(columns(operands[0], 0, weights[0].size(0)), weights[0]);
    return cell.join(operands[1], has_biases ? hidden + weights[1] : hidden);
  }

  /// The gates follow the other operands.
  Value next_state(std::span<const Value> operands) const {
    Value next = cell.step(operands[0], operands.back());
    if (projects) {
      const Value hidden = matmul(part(next, 0, 2), operands[operands.size() - 2]);
      next = concat({hidden, part(next, 1, 2)}, next.rank() - 1);
    }
    return is_packed ? select(operands[2] > 0, next, operands[0]) : next;
  }

  Loop loop(bool is_reversed) const {
    return {std::bind_front(&Step::next_state, *this), is_packed ? 2 : 1, is_reversed,
            std::bind_front(&Step::gates, *this)};
  }
};

/// (input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first), or with
/// batch_sizes after the input and no batch_first.
class Recurrence {
 public:
  Recurrence(const OpCall& op, Cell cell, bool is_packed)
      : op_(op),
        at_(is_packed ? 1 : 0),
        input_(op.tensor(0)),
        states_(cell.states > 1 ? op.tensors(at_ + 1) : std::vector{op.tensor(at_ + 1)}),
        weights_(op.tensors(at_ + 2)),
        step_{cell, is_packed, op.flag(at_ + 3), false},
        layers_(op.integer(at_ + 4)),
        dropout_(op.flag(at_ + 6) && layers_ > 1 ? op.real(at_ + 5) : 0),
        directions_(op.flag(at_ + 7) ? 2 : 1),
        is_batch_first_(!is_packed && op.flag(8)) {
    if (input_.dtype() != DType::F32 && input_.dtype() != DType::F64)
      fail(ErrorKind::Unsupported, "kernels take f32 and f64, and not {}", to_string(input_));
    const auto is_state = [](const Tensor& x) { return x.rank() == 3 && x.count() > 0; };
    if (input_.rank() != 3 - at_ || input_.count() == 0 || std::ssize(states_) != cell.states ||
        !std::ranges::all_of(states_, is_state) || !(dropout_ >= 0 && dropout_ < 1))
      fail(ErrorKind::Unsupported, "has no elements, or operands that do not fit");
    hidden_width_ = states_.front().size(2);
    width_ = states_.back().size(2);
    step_.projects = hidden_width_ != width_;
    weights_each_ = (step_.has_biases ? 4 : 2) + (step_.projects ? 1 : 0);
    if (layers_ < 1 || layers_ > std::ssize(weights_) ||
        std::ssize(weights_) != layers_ * directions_ * weights_each_)
      fail(ErrorKind::Unsupported, "has the wrong number of weights");
    if (is_batch_first_) input_ = transposed(input_, 0, 1);
    if (is_packed) packing_.emplace(op, states_[0].size(1));
  }

  Results run() const {
    Value x = packing_ ? packing_->padded(input_.value()) : input_.value();
    const Dims masks{layers_ - 1, x.size(0), x.size(1), directions_ * hidden_width_};
    const Value keep =
        dropout_ > 0 ? Sampler(op_.draw_seed(), masks).bernoulli(1 - dropout_) : Value();
    std::vector<Value> lasts;
    for (int64_t layer = 0; layer < layers_; ++layer) {
      if (layer > 0 && dropout_ > 0) {
        const Value own = squeeze(slice(keep, 0, layer - 1, 1), dim_set(0));
        x = x * select(own, x.constant_like(1 / (1 - dropout_)), 0);
      }
      std::vector<Value> outputs;
      for (int64_t direction = 0; direction < directions_; ++direction) {
        const Loop loop = step_.loop(direction == 1);
        // The derivative reads the states, and the user may overwrite the output.
        const Value states = distinct(loop(operands_of(layer * directions_ + direction, x)));
        outputs.push_back(columns(states, 0, hidden_width_));
        lasts.push_back(loop.last_of(states));
      }
      x = distinct(concat(outputs, 2));
    }
    std::vector results{output(x),
                        op_.result(columns(concat(lasts, 0), 0, hidden_width_), x.dtype())};
    if (step_.cell.states > 1)
      results.push_back(op_.result(last_columns(concat(lasts, 0), width_), x.dtype()));
    return results;
  }

 private:
  Tensor output(Value x) const {
    if (!is_batch_first_) return op_.result(packing_ ? packing_->packed(x) : x, x.dtype());
    const Dims strides = contiguous_strides(x.sizes());
    return op_.result(permute(x, {1, 0, 2}), x.dtype(), {strides[1], strides[0], 1});
  }

  Value of_sizes(const Tensor& x, const Dims& sizes) const {
    require_same_dtype(input_, x);
    if (x.sizes() != sizes) reject("{} should have the sizes {}", to_string(x), to_string(sizes));
    return x.value();
  }

  /// For the loop of one layer in one direction.
  std::vector<Value> operands_of(int64_t number, Value x) const {
    std::vector<Value> first;
    for (const Tensor& state : states_) {
      const Value all = of_sizes(state, {layers_ * directions_, x.size(1), state.size(2)});
      first.push_back(squeeze(slice(all, 0, number, 1), dim_set(0)));
    }
    const auto weight = [&](int64_t i, const Dims& sizes) {
      return of_sizes(weights_[number * weights_each_ + i], sizes);
    };
    const int64_t gates = step_.cell.gates * width_;
    std::vector operands{concat(first, 1), matmul_transposed(x, weight(0, {gates, x.size(2)}))};
    if (packing_) operands.push_back(cast(packing_->is_running(), x.dtype()));
    operands.push_back(permute(weight(1, {gates, hidden_width_}), {1, 0}));
    if (step_.has_biases) {
      // Eager saves no bias, so the user may overwrite one before the backward pass.
      operands[1] = operands[1] + distinct(weight(2, {gates}));
      operands.push_back(distinct(weight(3, {gates})));
    }
    if (step_.projects)
      operands.push_back(permute(weight(weights_each_ - 1, {hidden_width_, width_}), {1, 0}));
    return operands;
  }

  const OpCall& op_;
  size_t at_;  // How much later the operands after the input come.
  Tensor input_;
  std::vector<Tensor> states_;
  std::vector<Tensor> weights_;
  Step step_;
  int64_t layers_;
  double dropout_;
  int64_t directions_;
  bool is_batch_first_;
  int64_t weights_each_ = 0;
  int64_t width_ = 0;
  int64_t hidden_width_ = 0;  // Less than the width, if it is projected.
  std::optional<Packing> packing_;
};

}  // namespace

void add_recurrences(Table& table) {
  const auto add = [&](const std::string& name, Cell cell) {
    for (const bool is_packed : {false, true}) {
      table.add(
          {name + (is_packed ? ".data" : ".input")},
          [=](const OpCall& op) { return Recurrence(op, cell, is_packed).run(); }, kRecurrences);
    }
  };
  add("rnn_tanh", {tanh_step});
  add("rnn_relu", {relu_step});
  add("gru", {gru_step, 3, 1, gru_gates});
  add("lstm", {lstm_step, 4, 2});
}

}  // namespace spotweld::ops
