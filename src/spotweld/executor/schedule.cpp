#include "spotweld/executor/schedule.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <ranges>
#include <set>

#include "spotweld/frontend/program_builder.h"

namespace spotweld::script {
namespace {

constexpr int kNone = -1;

/// An op that may fail stays for the sake of its error, so its results become wanted.
void drop_dead_ops(Sketch& sketch) {
  Table<char> is_needed(sketch.slot_count);
  for (const int slot : sketch.wanted) is_needed[slot] = 1;
  std::vector<TracedOp> kept;
  for (auto op = sketch.ops.rbegin(); op != sketch.ops.rend(); ++op) {
    const NodeFacts& facts = op->form->facts;
    if (facts.writes.empty() &&
        std::ranges::none_of(op->results, [&](int slot) { return is_needed[slot] != 0; })) {
      if (op->form->may_fail || facts.kind == NodeKind::Foreign) {
        sketch.wanted.insert(sketch.wanted.end(), op->results.begin(), op->results.end());
      } else if (!facts.draws) {
        continue;
      }
    }
    for (const int slot : op->inputs) is_needed[slot] = 1;
    kept.push_back(std::move(*op));
  }
  std::ranges::reverse(kept);
  sketch.ops = std::move(kept);
}

/// The front end's passes see nodes: the tensor inputs, then the ops, then one that takes the
/// wanted results.
class Nodes {
 public:
  explicit Nodes(const Sketch& sketch)
      : first_op(static_cast<int>(sketch.tensor_inputs.size())),
        last(first_op + static_cast<int>(sketch.ops.size())),
        sources_(sketch.slot_count, kNone) {
    int node = 0;
    for (const int slot : sketch.tensor_inputs) sources_[slot] = node++;
    for (const TracedOp& op : sketch.ops) {
      for (const int slot : op.results) sources_[slot] = node;
      ++node;
    }
  }

  /// kNone for a number.
  int source_of(int slot) const { return sources_[slot]; }

  /// Those that make the tensors among `slots`.
  std::vector<int> of(const std::vector<int>& slots) const {
    std::vector<int> nodes;
    for (const int slot : slots) {
      if (sources_[slot] != kNone) nodes.push_back(sources_[slot]);
    }
    return nodes;
  }

  std::vector<int> of(const TracedOp& op, const std::vector<int>& positions) const {
    std::vector<int> nodes;
    for (const int position : positions) nodes.push_back(sources_[op.inputs[position]]);
    return nodes;
  }

  const int first_op;
  const int last;

 private:
  Table<int> sources_;
};

LayoutPlan plan_layouts(const Sketch& sketch, const Nodes& nodes) {
  std::vector<LayoutFacts> facts(nodes.first_op);
  for (const TracedOp& op : sketch.ops) {
    const Form& form = *op.form;
    const bool is_in_place = form.role == LayoutRole::Follows && op.results.empty();
    facts.push_back(
        {form.role, nodes.of(op.inputs), is_in_place ? nodes.of(op, form.returns)[0] : kNone});
  }
  facts.push_back({LayoutRole::Fixed, nodes.of(sketch.wanted)});
  return plan_channels_last(facts);
}

void keep_channels_last(Sketch& sketch, const LayoutCopies& copies) {
  const Nodes nodes(sketch);
  const LayoutPlan plan = plan_layouts(sketch, nodes);
  if (plan.convolutions.empty()) return;

  Table<int> renamed(sketch.slot_count);
  std::iota(renamed.begin(), renamed.end(), 0);
  std::vector<TracedOp> ops;
  const auto copy = [&](const std::shared_ptr<const Form>& form, int slot) {
    ops.push_back({form, {}, {slot}, {sketch.slot_count}});
    return sketch.slot_count++;
  };
  auto restoration = plan.restorations.begin();
  for (int node = nodes.first_op; node <= nodes.last; ++node) {
    for (; restoration != plan.restorations.end() && restoration->before == node; ++restoration) {
      // Ops that write in place make no slot, so the first name is the only one.
      const int slot = sketch.ops[restoration->names[0] - nodes.first_op].results[0];
      renamed[slot] = copy(copies.to_contiguous, slot);
    }
    if (node == nodes.last) break;
    TracedOp op = sketch.ops[node - nodes.first_op];
    for (int& slot : op.inputs) slot = renamed[slot];
    if (std::ranges::binary_search(plan.convolutions, node)) {
      for (int& slot : std::span(op.inputs).first(2)) slot = copy(copies.to_channels_last, slot);
    }
    ops.push_back(std::move(op));
  }
  for (int& slot : sketch.wanted) slot = renamed[slot];
  sketch.ops = std::move(ops);
}

struct Batch {
  bool fused;
  std::vector<TracedOp> ops = {};
  std::set<int> private_slots = {};  // See Program::private_values.
};

/// Each batch is a region, or one op for the host.
std::vector<Batch> form_batches(const Sketch& sketch, bool single_ops) {
  const Nodes nodes(sketch);
  std::vector<NodeFacts> facts(nodes.first_op, {NodeKind::Input});
  for (const TracedOp& op : sketch.ops) {
    NodeFacts& own = facts.emplace_back(op.form->facts);
    own.inputs = nodes.of(op.inputs);
    // Any work may fail, so it keeps its order with the writes to the caller's memory. One input
    // stands for them all.
    if (own.kind != NodeKind::View && nodes.first_op > 0) own.inputs.push_back(0);
    own.aliases = nodes.of(op, own.aliases);
    own.writes = nodes.of(op, own.writes);
  }
  facts.push_back({NodeKind::Barrier, nodes.of(sketch.wanted)});

  const std::vector<int> changes = last_changes(facts);
  std::vector<Batch> batches;
  for (const Step& step : form_regions(facts, single_ops)) {
    if (step.fused) batches.push_back({true});
    for (const int node : step.nodes) {
      if (node < nodes.first_op || node == nodes.last) continue;
      if (!step.fused) batches.push_back({false});
      const TracedOp& op = batches.back().ops.emplace_back(sketch.ops[node - nodes.first_op]);
      for (const auto* slots : {&op.inputs, &op.results}) {
        for (const int slot : *slots) {
          const int source = nodes.source_of(slot);
          if (source != kNone && changes[source] <= step.nodes.back()) {
            batches.back().private_slots.insert(slot);
          }
        }
      }
    }
  }
  return batches;
}

/// The slots that the ops read and do not make.
std::vector<int> inputs_of(const std::vector<TracedOp>& ops) {
  std::vector<int> inputs;
  std::set<int> seen;
  for (const TracedOp& op : ops) {
    for (const int slot : op.inputs) {
      if (seen.insert(slot).second) inputs.push_back(slot);
    }
    seen.insert(op.results.begin(), op.results.end());
  }
  return inputs;
}

/// The positions of the inputs that the ops write to, directly or through views.
std::vector<int> written_among(const std::vector<int>& inputs, const std::vector<TracedOp>& ops) {
  std::set<int> slots;
  for (const TracedOp& op : std::views::reverse(ops)) {
    const NodeFacts& facts = op.form->facts;
    for (const int position : facts.writes) slots.insert(op.inputs[position]);
    if (std::ranges::any_of(op.results, [&](int slot) { return slots.contains(slot); })) {
      for (const int position : facts.aliases) slots.insert(op.inputs[position]);
    }
  }
  std::vector<int> written;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (slots.contains(inputs[i])) written.push_back(i);
  }
  return written;
}

Program program_of(const Batch& batch, const std::vector<int>& inputs,
                   const std::vector<int>& outputs) {
  ProgramBuilder builder;
  std::map<int, Ref> refs;
  const auto refs_of = [&](const std::vector<int>& slots) {
    std::vector<Ref> list;
    for (const int slot : slots) list.push_back(refs.at(slot));
    return list;
  };
  for (const int slot : inputs) refs[slot] = builder.add_argument();
  DType default_dtype = DType::F32;  // The same for every op, but for the copies that we add.
  for (const TracedOp& op : batch.ops) {
    const Program& piece = op.form->program;
    const std::vector<Ref> results = builder.splice(piece, refs_of(op.inputs), op.location);
    for (size_t i = 0; i < results.size(); ++i) refs[op.results[i]] = results[i];
    if (piece.default_dtype != DType::F32) default_dtype = piece.default_dtype;
  }
  std::vector<int> hidden;
  for (const auto* slots : {&inputs, &outputs}) {
    std::ranges::copy_if(*slots, std::back_inserter(hidden),
                         [&](int slot) { return batch.private_slots.contains(slot); });
  }
  return builder.finish(refs_of(outputs), default_dtype, refs_of(hidden));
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

/// Which batches read each slot.
struct Uses {
  Table<int> first;
  Table<int> last;  // Past every batch, for a wanted result.
  Table<char> is_from_library;

  Uses(const Sketch& sketch, const std::vector<Batch>& batches)
      : first(sketch.slot_count, kNone),
        last(sketch.slot_count, kNone),
        is_from_library(sketch.slot_count) {
    int number = 0;
    for (const Batch& batch : batches) {
      for (const TracedOp& op : batch.ops) {
        for (const int slot : op.inputs) {
          if (first[slot] == kNone) first[slot] = number;
          last[slot] = number;
        }
        if (op.form->facts.kind == NodeKind::Foreign) is_from_library[op.results[0]] = 1;
      }
      ++number;
    }
    for (const int slot : sketch.wanted) last[slot] = number;
  }
};

}  // namespace

Schedule::Schedule(Sketch sketch, const Host& host, const Switches& switches,
                   const LayoutCopies& copies) {
  drop_dead_ops(sketch);
  if (sketch.owns_intermediates) keep_channels_last(sketch, copies);
  const std::vector<Batch> batches = form_batches(sketch, switches.single_ops);
  const Uses uses(sketch, batches);
  const auto end = static_cast<int>(batches.size());
  results_ = sketch.wanted;
  slot_count_ = sketch.slot_count;

  for (int number = 0; number < end; ++number) {
    Stage& stage = stages_.emplace_back();
    stage.ops = batches[number].ops;
    if (!batches[number].fused) {
      stage.inputs = stage.ops[0].inputs;
      stage.outputs = stage.ops[0].results;
    } else {
      stage.inputs = inputs_of(stage.ops);
      stage.written = written_among(stage.inputs, stage.ops);
      for (const TracedOp& op : stage.ops) {
        std::ranges::copy_if(op.results, std::back_inserter(stage.outputs),
                             [&](int slot) { return uses.last[slot] > number; });
      }
      // A library's result may be a view of a hidden tensor, which the caller could notice.
      const bool may_donate =
          sketch.owns_intermediates &&
          std::ranges::none_of(stage.outputs, [&](int slot) { return uses.last[slot] == end; });
      std::vector<int> donated;
      for (int i = 0; may_donate && i < std::ssize(stage.inputs); ++i) {
        const int slot = stage.inputs[i];
        const bool is_only_reader = uses.first[slot] == number && uses.last[slot] == number;
        if (uses.is_from_library[slot] != 0 && is_only_reader) donated.push_back(i);
      }
      stage.region =
          host.compile(program_of(batches[number], stage.inputs, stage.outputs), donated,
                       one_by_one(stage.ops, stage.inputs, stage.outputs));
    }
    for (const auto* slots : {&stage.inputs, &stage.outputs}) {
      std::ranges::copy_if(*slots, std::back_inserter(stage.dropped),
                           [&](int slot) { return uses.last[slot] <= number; });
    }
  }
}

void Schedule::run(Table<Value>& slots, Observer* observer) const {
  slots.resize(slot_count_);
  std::vector<Value> inputs;
  for (const Stage& stage : stages_) {
    inputs.reserve(stage.inputs.size());
    for (const int slot : stage.inputs) inputs.push_back(slots[slot]);
    std::vector<Value> outputs = run(stage, inputs, observer);
    for (size_t i = 0; i < outputs.size(); ++i) slots[stage.outputs[i]] = std::move(outputs[i]);
    for (const int slot : stage.dropped) slots[slot] = {};
    inputs.clear();
  }
}

std::vector<Value> Schedule::run(const Stage& stage, std::span<const Value> inputs,
                                 Observer* observer) {
  if (stage.region && (stage.written.empty() || !stage.region->may_object(inputs, stage.written)))
    return stage.region->run(inputs, observer);
  if (stage.region) return run_in_host(stage.ops, stage.inputs, stage.outputs, inputs);
  const Form& form = *stage.ops[0].form;
  if (observer != nullptr) report(form, *observer);
  std::vector<Value> outputs = form.run(inputs);
  if (observer != nullptr) observer->ran(inputs, outputs);
  return outputs;
}

void Schedule::report(const Form& form, Observer& observer) {
  if (form.facts.kind == NodeKind::View) return;
  observer.fallback(form.op->name, form.facts.kind == NodeKind::Foreign
                                       ? form.op->host->traits.reason
                                       : "one primitive is all the graph does (see single_ops)");
}

}  // namespace spotweld::script
