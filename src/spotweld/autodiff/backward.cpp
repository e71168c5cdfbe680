#include "spotweld/autodiff/backward.h"

#include <algorithm>
#include <map>
#include <set>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/support/table.h"

namespace spotweld::autodiff {
namespace {

/// A backward pass is linear, so a node has no value unless some cotangent that it depends on has.
enum class Flow : uint8_t { Unrelated, Absent, Present };

/// Copies what the gradients need from the joint graph.
class Extractor {
 public:
  Extractor(const Backward& backward, Graph& target)
      : joint_(*backward.joint),
        readings_(*backward.readings),
        target_(target),
        flows_(joint_.size()),
        copies_(2 * joint_.size()) {}

  void give_saved(Reading saved, Value value) {
    copies_[slot_of({saved.node, true})] = copies_[slot_of(saved)] =
        cast(value, joint_[saved.node].dtype);
  }

  void close_cotangent_slot(NodeId id) { flows_[id] = Flow::Absent; }

  void give_cotangent(NodeId cotangent_slot, Value value) {
    value = cast(value, joint_[cotangent_slot].dtype);
    Value& total = copies_[slot_of({cotangent_slot, false})];
    total = total.is_defined() ? total + value : value;
    flows_[cotangent_slot] = Flow::Present;
  }

  void copy(const std::vector<Backward::Gradient>& gradients) {
    for (NodeId id = 0; id < joint_.size(); ++id) {
      for (const NodeId operand : joint_[id].operands)
        flows_[id] = std::max(flows_[id], flows_[operand]);
    }
    Table<char> needed(copies_.count());
    for (const Backward::Gradient& gradient : gradients)
      needed[slot_of(readings_.by_derivative(gradient.node))] = 1;
    for (int slot = copies_.count(); slot-- > 0;) {
      const Reading user = reading_at(slot);
      if (copies_[slot].is_defined() || flows_[user.node] == Flow::Absent) needed[slot] = 0;
      if (needed[slot] == 0) continue;
      for (const NodeId operand : joint_[user.node].operands) {
        needed[slot_of(readings_.operand_of(user, operand))] = 1;
        if (is_dropped(joint_[user.node])) break;
      }
    }
    for (int slot = 0; slot < copies_.count(); ++slot) {
      if (needed[slot] != 0) copies_[slot] = copy_of(reading_at(slot));
    }
  }

  Value operator[](NodeId id) const { return copies_[slot_of(readings_.by_derivative(id))]; }

 private:
  static int slot_of(Reading reading) { return 2 * reading.node + (reading.is_late ? 1 : 0); }
  static Reading reading_at(int slot) { return {slot / 2, slot % 2 != 0}; }

  /// The checks passed in the forward pass, and no user has the tensors of a backward pass.
  bool is_dropped(const Node& node) const {
    return node.is<prim::Check>() || node.is<prim::Distinct>() ||
           (node.is<prim::Custom>() && !target_.keeps_markers());
  }

  Value copy_of(Reading user) {
    const auto copy_or_zeros = [&](NodeId id) {
      if (flows_[id] != Flow::Absent) return copies_[slot_of(readings_.operand_of(user, id))];
      return target_.constant(Scalar(0).to(joint_[id].dtype), joint_[id].sizes);
    };
    Node node = joint_[user.node];
    if (is_dropped(node)) return copy_or_zeros(node.operands[0]);
    if (const auto* map = node.as<prim::Map>(); map != nullptr && map->fn == Fn::Add) {
      if (flows_[node.operands[0]] == Flow::Absent) return copy_or_zeros(node.operands[1]);
      if (flows_[node.operands[1]] == Flow::Absent) return copy_or_zeros(node.operands[0]);
    }
    for (NodeId& operand : node.operands) operand = copy_or_zeros(operand).id();
    target_.resume_origin(node.origin);
    return target_.add(std::move(node));
  }

  const Graph& joint_;
  const Readings& readings_;
  Graph& target_;
  Table<Flow> flows_;
  Table<Value> copies_;  // By slot: two for each node.
};

/// The argument that `value` is, but for being widened.
std::optional<int> argument_behind(Value value, DType dtype) {
  const Node* node = &value.node();
  const auto* map = node->as<prim::Map>();
  if (map != nullptr && map->fn == Fn::Cast && is_half(dtype))
    node = &value.graph()[node->operands[0]];
  const auto* input = node->as<prim::Input>();
  return input != nullptr && node->dtype == dtype ? std::optional(input->argument) : std::nullopt;
}

}  // namespace

BackwardGraph instantiate(const Backward& backward,
                          std::span<const std::optional<BackwardArgument>> arguments) {
  const Graph& joint = *backward.joint;
  const size_t saved = backward.saved.size();
  ensure(arguments.size() == saved + backward.cotangent_slots.size(),
         "a backward pass gets all it asks for");

  BackwardGraph result;
  Graph& graph = result.graph;
  for (const std::string& origin : joint.origins()) graph.begin_origin(origin);
  graph.resume_origin(-1);
  graph.keep_markers(std::ranges::any_of(
      arguments, [](const auto& argument) { return argument && argument->needs_gradient; }));

  Extractor extractor(backward, graph);
  for (const NodeId cotangent_slot : backward.all_cotangent_slots)
    extractor.close_cotangent_slot(cotangent_slot);
  for (size_t i = 0; i < arguments.size(); ++i) {
    Boundary::Argument& role = result.boundary.arguments.emplace_back();
    const std::optional<BackwardArgument>& given = arguments[i];
    if (!given && i >= saved) continue;
    const NodeId id = i < saved ? backward.saved[i].node : backward.cotangent_slots[i - saved];
    if (!given || given->layout.sizes != joint[id].sizes) {
      fail(ErrorKind::Runtime, "the backward pass expects a {} of sizes {}, but got {}",
           i < saved ? "saved tensor" : "gradient", to_string(joint[id].sizes),
           given ? to_string(given->layout.sizes) : "none");
    }
    const Value value = graph.input(static_cast<int>(i), given->dtype, given->layout);
    role = {value.id(), given->needs_gradient, Lasting::Yes};
    if (i < saved) {
      extractor.give_saved(backward.saved[i], value);
    } else {
      extractor.give_cotangent(id, value);
    }
  }
  extractor.copy(backward.gradients);

  // The forward plan has chosen the layouts of what it saved, and they suit gradients too.
  const auto strides_for = [&](const Backward::Gradient& gradient, const Dims& sizes) {
    for (const auto& given : arguments.first(gradient.is_observed ? 0 : saved)) {
      if (given && given->layout.sizes == sizes &&
          std::ranges::count(given->layout.strides, 0) == 0)
        return dense_strides_like(sizes, given->layout.strides);
    }
    return gradient.strides;
  };
  // As in eager, a cotangent may be passed on as it is, and to several inputs.
  // Gradients that are merely equal share a tensor too, unless the user could change both.
  std::map<NodeId, int> outputs;
  std::set<NodeId> observed;
  for (const Backward::Gradient& gradient : backward.gradients) {
    std::optional<Port>& port = result.gradients.emplace_back();
    if (!extractor[gradient.node].is_defined()) continue;
    if (const auto argument = argument_behind(extractor[gradient.node], gradient.dtype)) {
      port = {Port::Side::Argument, *argument};
      continue;
    }
    const Value value = cast(extractor[gradient.node], gradient.dtype);
    const bool is_copy = gradient.is_observed && !observed.insert(value.id()).second;
    const auto next = static_cast<int>(graph.results().size());
    const int output = is_copy ? next : outputs.emplace(value.id(), next).first->second;
    if (output == next)
      graph.output(is_copy ? distinct(value) : value, strides_for(gradient, value.sizes()));
    port = {Port::Side::Output, output};
  }
  result.boundary.outputs.assign(graph.results().size(),
                                 {.is_observed = false, .lasting = Lasting::No});
  return result;
}

}  // namespace spotweld::autodiff
