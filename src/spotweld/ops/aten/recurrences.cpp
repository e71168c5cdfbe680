// Recurrent layers. The input's products are made for all steps at once, and a loop does the rest.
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

/// Gives the next state, from the state and the projections of the input and of the hidden state.
struct Cell {
  Value (*step)(Value state, Value from_input, Value from_hidden);
  int64_t gates = 1;
  int64_t states = 1;  ///< They lie side by side, and the hidden state is first.
};

Value tanh_step(Value /*state*/, Value from_input, Value from_hidden) {
  return tanh(from_hidden + from_input);
}

Value relu_step(Value /*state*/, Value from_input, Value from_hidden) {
  const Value x = from_hidden + from_input;
  return select(x <= 0, 0, x);
}

Value gru_step(Value state, Value from_input, Value from_hidden) {
  const Value reset = sigmoid(part(from_hidden, 0, 3) + part(from_input, 0, 3));
  const Value kept = sigmoid(part(from_hidden, 1, 3) + part(from_input, 1, 3));
  const Value fresh = tanh(part(from_input, 2, 3) + part(from_hidden, 2, 3) * reset);
  return (state - fresh) * kept + fresh;
}

Value lstm_step(Value state, Value from_input, Value from_hidden) {
  const auto gate = [&](int64_t i) { return part(from_hidden, i, 4) + part(from_input, i, 4); };
  const Value kept = sigmoid(gate(1)) * part(state, 1, 2);
  const Value taken = sigmoid(gate(0));
  const Value memory = kept + taken * tanh(gate(2));
  const Value shown = sigmoid(gate(3));
  return concat({shown * tanh(memory), memory}, state.rank() - 1);
}

/// (input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)
class Recurrence {
 public:
  Recurrence(const OpCall& op, Cell cell)
      : op_(op),
        cell_(cell),
        input_(op.tensor(0)),
        states_(cell.states > 1 ? op.tensors(1) : std::vector{op.tensor(1)}),
        weights_(op.tensors(2)),
        weights_each_(op.flag(3) ? 4 : 2),
        layers_(op.integer(4)),
        directions_(op.flag(7) ? 2 : 1) {
    if (input_.dtype() != DType::F32 && input_.dtype() != DType::F64)
      fail(ErrorKind::Unsupported, "kernels take f32 and f64, and not {}", to_string(input_));
    if (op.flag(6) && op.real(5) != 0 && layers_ > 1)
      fail(ErrorKind::Unsupported, "has dropout between its layers");
    if (input_.rank() != 3 || input_.count() == 0 || layers_ < 1 ||
        layers_ > std::ssize(weights_) || std::ssize(states_) != cell.states ||
        states_[0].rank() != 3 || states_[0].count() == 0 ||
        std::ssize(weights_) != layers_ * directions_ * weights_each_)
      fail(ErrorKind::Unsupported, "has projections, no elements, or operands that do not fit");
    if (op.flag(8)) input_ = transposed(input_, 0, 1);
    width_ = states_[0].size(2);
  }

  Results run() const {
    Value x = input_.value();
    std::vector<Value> lasts;
    for (int64_t layer = 0; layer < layers_; ++layer) {
      std::vector<Value> outputs;
      for (int64_t direction = 0; direction < directions_; ++direction) {
        const Loop loop{body(), 1, direction == 1};
        const Value states = loop(operands_of(layer * directions_ + direction, x));
        outputs.push_back(part(states, 0, cell_.states));
        lasts.push_back(loop.last_of(states));
      }
      x = concat(outputs, 2);
    }
    const Dims strides = contiguous_strides(x.sizes());
    std::vector results{
        op_.flag(8) ? op_.result(permute(x, {1, 0, 2}), x.dtype(), {strides[1], strides[0], 1})
                    : op_.result(x, x.dtype())};
    for (int64_t i = 0; i < cell_.states; ++i)
      results.push_back(op_.result(part(concat(lasts, 0), i, cell_.states), x.dtype()));
    return results;
  }

 private:
  decltype(Loop::body) body() const {
    return [cell = cell_](std::span<const Value> x) {
      const Value hidden = matmul(part(x[0], 0, cell.states), x[2]);
      return cell.step(x[0], x[1], x.size() > 3 ? hidden + x[3] : hidden);
    };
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
      const Value all = of_sizes(state, {layers_ * directions_, x.size(1), width_});
      first.push_back(squeeze(slice(all, 0, number, 1), dim_set(0)));
    }
    const auto weight = [&](int64_t i, const Dims& sizes) {
      return of_sizes(weights_[number * weights_each_ + i], sizes);
    };
    const int64_t gates = cell_.gates * width_;
    std::vector operands{concat(first, 1), matmul_transposed(x, weight(0, {gates, x.size(2)})),
                         permute(weight(1, {gates, width_}), {1, 0})};
    if (weights_each_ == 4) {
      operands[1] = operands[1] + weight(2, {gates});
      operands.push_back(weight(3, {gates}));
    }
    return operands;
  }

  const OpCall& op_;
  Cell cell_;
  Tensor input_;
  std::vector<Tensor> states_;
  std::vector<Tensor> weights_;
  int64_t weights_each_;
  int64_t layers_;
  int64_t directions_;
  int64_t width_ = 0;
};

}  // namespace

void add_recurrences(Table& table) {
  const auto add = [&](std::string_view name, Cell cell) {
    table.add(
        {name}, [cell](const OpCall& op) { return Recurrence(op, cell).run(); }, kRecurrences);
  };
  add("rnn_tanh.input", {tanh_step});
  add("rnn_relu.input", {relu_step});
  add("gru.input", {gru_step, 3});
  add("lstm.input", {lstm_step, 4, 2});
}

}  // namespace spotweld::ops
