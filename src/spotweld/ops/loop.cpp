#include "spotweld/ops/loop.h"

#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/tape.h"
#include "spotweld/support/table.h"

namespace spotweld::ops {
namespace {

using Values = std::vector<Value>;

int64_t width_of(Value x) { return x.sizes().back(); }

Value beside(Value left, Value right) { return concat({left, right}, left.rank() - 1); }

Value zeros(Value like, int64_t width) {
  Dims sizes = like.sizes();
  sizes.back() = width;
  return like.graph().constant(Scalar(0).to(like.dtype()), sizes);
}

Values with_last(std::span<const Value> values, Value last) {
  Values all(values.begin(), values.end());
  all.push_back(last);
  return all;
}

/// By each operand from `first` up to `end`.
Values vjp(const Loop::Function& function, Values operands, size_t first, size_t end, Value grad) {
  Tape tape(grad.graph(), operands[0].node().origin);
  for (size_t i = first; i < end; ++i) operands[i] = tape.watch(operands[i]);
  return tape.gradients(function(operands), grad);
}

/// By argument.
std::vector<bool> find_read(const Graph& graph, size_t count) {
  std::vector<bool> is_read(count);
  Table<char> is_live(graph.size());
  is_live[graph.results()[0].node] = 1;
  for (NodeId id = graph.size(); id-- > 0;) {
    if (is_live[id] == 0) continue;
    const Node& node = graph[id];
    if (node.is<prim::Input>()) is_read[node.as<prim::Input>()->argument] = true;
    for (const NodeId operand :
         std::span(node.operands).first(node.is_marker() ? 1 : node.operands.size()))
      is_live[operand] = 1;
  }
  return is_read;
}

/// Threads that share a short step mostly wait for each other. So if each can keep all the weights
/// in its own cache, it takes some of the sequences instead.
int count_parts(const Loop& loop, const Values& operands) {
  constexpr int64_t kMostCachedBytes = 1 << 19;
  constexpr int64_t kLeastRows = 4;
  constexpr int64_t kEnoughRows = 24;
  constexpr int kMostParts = 64;
  int64_t bytes = 0;
  for (const Value x : std::span(operands).subspan(loop.stepped + 1))
    bytes += x.count() * byte_size(x.dtype());
  int parts = 1;
  for (int64_t rows = operands[0].size(0); bytes <= kMostCachedBytes && parts < kMostParts;
       rows /= 2) {
    if (rows % 2 != 0 || rows < 2 * (parts == 1 ? kLeastRows : kEnoughRows)) break;
    parts *= 2;
  }
  return parts;
}

/// With no derivative. It takes no operand that its body ignores, so those need not be saved.
Value bare_loop(const Loop::Function& body, const Loop& loop, const Values& operands) {
  const auto build = [&](const std::vector<bool>& is_read) {
    const auto inner = std::make_shared<Graph>();
    prim::Loop primitive{inner, 0, loop.is_reversed, count_parts(loop, operands)};
    NodeIds taken;
    Values arguments;
    for (int i = 0; i < std::ssize(operands); ++i) {
      const bool is_stepped = i > 0 && i <= loop.stepped;
      Dims sizes(operands[i].sizes().begin() + (is_stepped ? 1 : 0), operands[i].sizes().end());
      if (i <= loop.stepped) sizes[0] /= primitive.parts;
      const bool is_taken = i < 2 || is_read[i];
      arguments.push_back(is_taken ? inner->input(operands[i].dtype(), sizes)
                                   : inner->constant(Scalar(0).to(operands[i].dtype()), sizes));
      if (is_taken) taken.push_back(operands[i].id());
      if (is_taken && is_stepped) ++primitive.stepped;
    }
    inner->output(body(arguments));
    Node node{primitive, operands[0].dtype(), operands[0].sizes(), taken};
    node.sizes.insert(node.sizes.begin(), operands[1].size(0));
    return node;
  };
  const Node whole = build(std::vector(operands.size(), true));
  return operands[0].graph().add(build(find_read(*whole.as<prim::Loop>()->body, operands.size())));
}

/// The state that each step began with.
Value states_before(const Loop& loop, Value states, Value first) {
  const Value rest = slice(states, 0, loop.is_reversed ? 1 : 0, states.size(0) - 1);
  first = unsqueeze(first, 0);
  return concat(loop.is_reversed ? std::vector{rest, first} : std::vector{first, rest}, 0);
}

/// Only the state's gradient must be carried from step to step. Given that, the other operands'
/// gradients are those of the body on all steps at once.
Values gradients_of(const Loop& loop, Value grad, Value states, std::span<const Value> inputs) {
  const auto step_back = [body = loop.body](std::span<const Value> given) {
    return vjp(body, {given.begin() + 2, given.end()}, 0, 1, given[0] + given[1])[0];
  };
  const Loop back{step_back, loop.stepped + 2, !loop.is_reversed};
  const Value none = zeros(inputs[0], width_of(inputs[0]));
  Values operands{none, grad, states_before(loop, states, inputs[0])};
  operands.insert(operands.end(), inputs.begin() + 1, inputs.end());
  const Value carried = back(operands);
  Values gradients = vjp(loop.body, {operands.begin() + 2, operands.end()}, 1, inputs.size(),
                         grad + states_before(back, carried, none));
  gradients.insert(gradients.begin(), back.last_of(carried));
  return gradients;
}

/// The same for a loop with a costly part. The last input has each state with that part's result
/// beside it, and the loop back has their gradients side by side too.
Values gradients_with_kept(const Loop& loop, Value grad, Value states,
                           std::span<const Value> inputs) {
  const int64_t width = width_of(states);
  const int64_t kept = width_of(inputs.back()) - width;
  Values steps(inputs.begin(), inputs.end() - 1);
  steps[0] = states_before(loop, states, inputs[0]);
  const size_t count = steps.size();
  const Value records = with_derivative(
      inputs.back(), steps, [=](Value again, Value /*y*/, std::span<const Value> operands) {
        return vjp(loop.costly, {operands.begin(), operands.end()}, 0, count,
                   last_columns(again, kept));
      });

  const auto step_back = [=](std::span<const Value> given) {
    const Values operands(given.begin() + 3, given.end());
    const Values direct = vjp(loop.body, with_last(operands, last_columns(given[2], kept)), 0,
                              count + 1, columns(given[0], 0, width) + given[1]);
    return beside(direct[0] + vjp(loop.costly, operands, 0, 1, direct[count])[0], direct[count]);
  };
  const Loop back{step_back, loop.stepped + 3, !loop.is_reversed};
  Values operands{zeros(inputs[0], width + kept), grad, records};
  operands.insert(operands.end(), steps.begin(), steps.end());
  const Value both = back(operands);
  const Value carried = columns(both, 0, width);

  const Values direct = vjp(loop.body, with_last(steps, last_columns(records, kept)), 1, count,
                            grad + states_before(back, carried, zeros(inputs[0], width)));
  const Values indirect = vjp(loop.costly, steps, 1, count, last_columns(both, kept));
  const auto is_zero = [](Value x) {
    return x.graph()[unmarked(x.graph(), x.id())].is<prim::Constant>();
  };
  Values gradients{back.last_of(carried)};
  for (size_t i = 0; i + 1 < count; ++i)
    gradients.push_back(is_zero(direct[i]) ? indirect[i] : direct[i] + indirect[i]);
  return with_last(gradients, Value());
}

}  // namespace

Value Loop::operator()(const std::vector<Value>& operands) const {
  if (!costly) {
    return with_derivative(bare_loop(body, *this, operands), operands,
                           [loop = *this](Value grad, Value states, std::span<const Value> inputs) {
                             return gradients_of(loop, grad, states, inputs);
                           });
  }
  if (!operands[0].graph().keeps_markers()) {
    const auto whole = [&](std::span<const Value> x) { return body(with_last(x, costly(x))); };
    return bare_loop(whole, *this, operands);
  }
  const int64_t width = width_of(operands[0]);
  const auto recording = [&](std::span<const Value> given) {
    Values x(given.begin(), given.end());
    x[0] = columns(x[0], 0, width);
    const Value kept = costly(x);
    return beside(body(with_last(x, kept)), kept);
  };
  Graph trial;
  Values examples;
  for (int i = 0; i < std::ssize(operands); ++i) {
    const Dims& sizes = operands[i].sizes();
    examples.push_back(trial.input(operands[i].dtype(),
                                   {sizes.begin() + (i > 0 && i <= stepped ? 1 : 0), sizes.end()}));
  }
  Values padded = operands;
  padded[0] = beside(operands[0], zeros(operands[0], width_of(costly(examples))));
  const Value records = detach(bare_loop(recording, *this, padded));
  return with_derivative(columns(records, 0, width), with_last(operands, records),
                         [loop = *this](Value grad, Value states, std::span<const Value> inputs) {
                           return gradients_with_kept(loop, grad, states, inputs);
                         });
}

Value Loop::last_of(Value states) const {
  return slice(states, 0, is_reversed ? 0 : states.size(0) - 1, 1);
}

Value columns(Value x, int64_t start, int64_t count) {
  return slice(x, x.rank() - 1, start, count);
}

Value last_columns(Value x, int64_t count) { return columns(x, width_of(x) - count, count); }

}  // namespace spotweld::ops
