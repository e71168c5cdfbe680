#include "spotweld/torchscript/compiled_trace.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <set>

#include "spotweld/frontend/program_builder.h"

namespace spotweld::torchscript {
namespace {

/// An op that may fail stays for the sake of its error, so its results become wanted.
void drop_dead_ops(Recording& recording) {
  Table<char> is_needed(recording.slot_count);
  for (const int slot : recording.wanted) is_needed[slot] = 1;
  std::vector<TracedOp> kept;
  for (auto op = recording.ops.rbegin(); op != recording.ops.rend(); ++op) {
    const NodeFacts& facts = op->form->facts;
    if (facts.writes.empty() &&
        std::ranges::none_of(op->results, [&](int slot) { return is_needed[slot] != 0; })) {
      if (op->form->may_fail || facts.kind == NodeKind::Fallback) {
        recording.wanted.insert(recording.wanted.end(), op->results.begin(), op->results.end());
      } else if (!facts.draws) {
        continue;
      }
    }
    for (const int slot : op->inputs) is_needed[slot] = 1;
    kept.push_back(std::move(*op));
  }
  std::ranges::reverse(kept);
  recording.ops = std::move(kept);
}

/// The tensor inputs, then the ops, then a node that takes the wanted results.
HostGraph graph_of(const Recording& recording) {
  HostGraph graph{{}, recording.slot_count};
  Table<char> is_tracked(recording.slot_count);
  for (const int slot : recording.tracked) is_tracked[slot] = 1;
  for (const int slot : recording.tensor_inputs) {
    graph.nodes.push_back({.facts = {NodeKind::Input},
                           .results = {slot},
                           .is_tracked = is_tracked[slot] != 0,
                           .is_constant = std::ranges::binary_search(recording.constants, slot)});
  }
  for (const TracedOp& op : recording.ops) {
    const AbstractCall& form = *op.form;
    HostNode& node = graph.nodes.emplace_back(
        HostNode{form.facts, op.results, &form.program, op.inputs, op.location, form.library});
    node.facts.inputs = op.inputs;
    for (std::vector<int>* positions : {&node.facts.aliases, &node.facts.writes}) {
      for (int& position : *positions) position = op.inputs[position];
    }
    node.is_tracked =
        std::ranges::any_of(op.inputs, [&](int slot) { return is_tracked[slot] != 0; });
    for (const auto* slots : {&op.results, &std::as_const(node.facts.writes)}) {
      for (const int slot : *slots) is_tracked[slot] = node.is_tracked ? 1 : 0;
    }
  }
  graph.nodes.push_back({{NodeKind::Barrier, recording.wanted}});
  return graph;
}

std::vector<Value> run_in_host(std::span<const TracedOp> ops, const std::vector<int>& inputs,
                               const std::vector<int>& outputs, std::span<const Value> arguments) {
  std::map<int, Value> slots;
  const auto values_of = [&](const std::vector<int>& list) {
    std::vector<Value> values;
    for (const int slot : list) values.push_back(slots.at(slot));
    return values;
  };
  for (size_t i = 0; i < inputs.size(); ++i) slots[inputs[i]] = arguments[i];
  for (const TracedOp& op : ops) {
    const std::vector<Value> results = op.form->run(values_of(op.inputs));
    for (size_t i = 0; i < results.size(); ++i) slots[op.results[i]] = results[i];
  }
  return values_of(outputs);
}

HostRegion::Fallback one_by_one(std::vector<TracedOp> ops, std::vector<int> inputs,
                                std::vector<int> outputs) {
  return [=](const std::string& /*reason*/, std::span<const Value> arguments) {
    return run_in_host(ops, inputs, outputs, arguments);
  };
}

}  // namespace

CompiledTrace::CompiledTrace(Recording recording, const Host& host, const Switches& switches)
    : slot_count_(recording.slot_count) {
  drop_dead_ops(recording);
  const auto first_op = std::ssize(recording.tensor_inputs);
  for (HostStep& step : build_regions(graph_of(recording), switches.single_ops)) {
    if (step.nodes[0] < first_op || step.nodes[0] == first_op + std::ssize(recording.ops)) continue;
    Part& part = parts_.emplace_back(Part{std::move(step)});
    for (const int node : part.step.nodes) part.ops.push_back(recording.ops[node - first_op]);
    if (std::optional<Program> program = std::exchange(part.step.program, {})) {
      part.region = host.compile(std::move(*program), part.step.donated,
                                 one_by_one(part.ops, part.step.inputs, part.step.outputs));
    }
  }
  std::set<int> needed(recording.wanted.begin(), recording.wanted.end());
  for (Part& part : std::views::reverse(parts_)) {
    for (const auto* slots : {&part.step.inputs, &part.step.outputs}) {
      std::ranges::copy_if(*slots, std::back_inserter(part.dropped),
                           [&](int slot) { return needed.insert(slot).second; });
    }
  }
}

void CompiledTrace::run(Table<Value>& slots, Observer* observer) const {
  slots.resize(slot_count_);
  std::vector<Value> inputs;
  for (const Part& part : parts_) {
    inputs.reserve(part.step.inputs.size());
    for (const int slot : part.step.inputs) inputs.push_back(slots[slot]);
    std::vector<Value> outputs = run(part, inputs, observer);
    for (size_t i = 0; i < outputs.size(); ++i) slots[part.step.outputs[i]] = std::move(outputs[i]);
    for (const int slot : part.dropped) slots[slot] = {};
    inputs.clear();
  }
}

std::vector<Value> CompiledTrace::run(const Part& part, std::span<const Value> inputs,
                                      Observer* observer) {
  const HostStep& step = part.step;
  if (part.region && (step.written.empty() || !part.region->may_object(inputs, step.written)))
    return part.region->run(inputs, observer);
  if (part.region) return run_in_host(part.ops, step.inputs, step.outputs, inputs);
  const AbstractCall& form = *part.ops[0].form;
  if (observer != nullptr && form.facts.kind != NodeKind::View) {
    observer->fallback(form.op->name, form.library != nullptr
                                          ? form.refusal
                                          : "one primitive is all the graph does (see single_ops)");
  }
  std::vector<Value> outputs = form.run(inputs);
  if (observer != nullptr) observer->ran(inputs, outputs);
  return outputs;
}

}  // namespace spotweld::torchscript
