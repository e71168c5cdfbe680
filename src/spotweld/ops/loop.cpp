#include "spotweld/ops/loop.h"

#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/tape.h"

namespace spotweld::ops {
namespace {

/// The state that each step began with.
Value states_before(const Loop& loop, Value states, Value first) {
  const Value rest = slice(states, 0, loop.is_reversed ? 1 : 0, states.size(0) - 1);
  first = unsqueeze(first, 0);
  return concat(loop.is_reversed ? std::vector{rest, first} : std::vector{first, rest}, 0);
}

/// Only the state's gradient must be carried from step to step. Given that, the other operands'
/// gradients are those of the body on all steps at once.
std::vector<Value> gradients_of(const Loop& loop, Value grad, Value states,
                                std::span<const Value> inputs) {
  Graph& graph = grad.graph();
  const auto step_back = [body = loop.body](std::span<const Value> given) {
    Tape tape(given[0].graph(), given[0].node().origin);
    std::vector<Value> operands(given.begin() + 2, given.end());
    operands[0] = tape.watch(operands[0]);
    return tape.gradients(body(operands), given[0] + given[1])[0];
  };
  const Loop back{step_back, loop.stepped + 2, !loop.is_reversed};
  const Value zeros = graph.constant(Scalar(0).to(grad.dtype()), inputs[0].sizes());
  std::vector<Value> operands{zeros, grad, states_before(loop, states, inputs[0])};
  operands.insert(operands.end(), inputs.begin() + 1, inputs.end());
  const Value carried = back(operands);
  const Value first = back.last_of(carried);
  const Value total = grad + states_before(back, carried, zeros);

  Tape tape(graph, inputs[0].node().origin);
  for (Value& x : std::span(operands).subspan(3)) x = tape.watch(x);
  std::vector<Value> gradients = tape.gradients(loop.body(std::span(operands).subspan(2)), total);
  gradients.insert(gradients.begin(), first);
  return gradients;
}

}  // namespace

Value Loop::operator()(const std::vector<Value>& operands) const {
  const auto inner = std::make_shared<Graph>();
  Node node{prim::Loop{inner, stepped, is_reversed}, operands[0].dtype(), operands[0].sizes()};
  node.sizes.insert(node.sizes.begin(), operands[1].size(0));
  std::vector<Value> arguments;
  for (int i = 0; i < std::ssize(operands); ++i) {
    const Dims& sizes = operands[i].sizes();
    const int skipped = i > 0 && i <= stepped ? 1 : 0;
    arguments.push_back(inner->input(operands[i].dtype(), {sizes.begin() + skipped, sizes.end()}));
    node.operands.push_back(operands[i].id());
  }
  inner->output(body(arguments));
  const auto rule = [loop = *this](Value grad, Value states, std::span<const Value> inputs) {
    return gradients_of(loop, grad, states, inputs);
  };
  return with_derivative(operands[0].graph().add(std::move(node)), operands, rule);
}

Value Loop::last_of(Value states) const {
  return slice(states, 0, is_reversed ? 0 : states.size(0) - 1, 1);
}

}  // namespace spotweld::ops
