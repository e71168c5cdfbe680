#include "spotweld/autodiff/records.h"

#include <algorithm>
#include <map>
#include <set>

#include "spotweld/autodiff/cuts.h"
#include "spotweld/autodiff/saving.h"
#include "spotweld/autodiff/sweep.h"
#include "spotweld/support/disjoint_sets.h"

namespace spotweld::autodiff {
namespace {

/// A node whose value is in memory after the forward pass.
struct Resident {
  Port port;
  Lasting lasting;
  Dims strides;
};

/// What a sweep's gradients need from the forward pass.
struct Needs {
  std::set<NodeId> values;
  std::set<NodeId> reads;  // Of the sweep's, those that matter.
};

Needs find_needs(const Graph& graph, const Sweep& sweep, NodeId first) {
  // From `first` on are the nodes that this sweep added.
  std::vector<bool> is_linear(graph.size());
  for (const auto& [node, cotangent_slot] : sweep.cotangent_slots) is_linear[cotangent_slot] = true;
  for (NodeId id = first; id < graph.size(); ++id) {
    for (const NodeId operand : graph[id].operands)
      is_linear[id] = is_linear[id] || is_linear[operand];
  }
  Needs needs;
  std::vector<bool> is_live(graph.size());
  for (const auto& [source, gradient] : sweep.gradients) is_live[gradient] = true;
  for (NodeId id = graph.size(); id-- > first;) {
    if (!is_live[id]) continue;
    for (const NodeId operand : graph[id].operands) {
      is_live[operand] = true;
      if (is_linear[id] && !is_linear[operand]) needs.values.insert(operand);
    }
  }
  for (const NodeId read : sweep.reads) {
    if (is_live[read]) needs.reads.insert(graph[read].operands[0]);
  }
  return needs;
}

/// The user's tensors that the derivatives of their own ops read, which are those that eager saves.
std::set<NodeId> kept_by_eager(const Graph& graph, const std::set<NodeId>& reads) {
  std::set<NodeId> kept = reads;
  for (std::vector<NodeId> open(reads.begin(), reads.end()); !open.empty();) {
    const Node& node = graph[open.back()];
    open.pop_back();
    if (node.is<prim::Distinct>()) continue;
    for (const NodeId operand : node.operands) {
      if (kept.insert(operand).second) open.push_back(operand);
    }
  }
  return kept;
}

class Recorder {
 public:
  Recorder(Graph& graph, const Boundary& boundary)
      : graph_(graph),
        boundary_(boundary),
        forward_size_(graph.size()),
        active_(find_active(graph, boundary)),
        is_changeable_(graph.size()) {
    for (int i = 0; i < std::ssize(boundary.arguments); ++i) {
      const Boundary::Argument& argument = boundary.arguments[i];
      if (argument.node < 0) continue;
      const Dims& strides = graph[argument.node].as<prim::Input>()->strides;
      residents_.insert({argument.node, {{Port::Side::Argument, i}, argument.lasting, strides}});
      sources_.insert(argument.node);
    }
    for (const Result& result : graph.results()) {
      if (result.argument != Result::kFresh) continue;
      const int i = outputs_.add(result.node);
      residents_.insert(
          {result.node, {{Port::Side::Output, i}, boundary.outputs.at(i).lasting, result.strides}});
    }
  }

  /// Each of the `sections` has the outputs at one cut.
  std::vector<Record> run(const std::vector<std::vector<int>>& sections) && {
    for (const auto& [node, resident] : residents_)
      is_changeable_[node] = resident.lasting == Lasting::IfEagerKeepsIt;
    std::multimap<NodeId, std::vector<int>> ends;  // By their last node.
    for (int i = 0; i < outputs_.count(); ++i) {
      if (active_[outputs_[i]] && boundary_.outputs[i].is_observed)
        ends.emplace(outputs_[i], std::vector{i});
    }
    for (const std::vector<int>& section : sections) {
      ends.emplace(outputs_[section.back()], section);
      at_cuts_.insert(section.begin(), section.end());
    }
    for (const auto& [last, outputs] : ends) {
      add_record(outputs);
      for (const int output : outputs) sources_.insert(outputs_[output]);
    }
    for (const auto& [root, outputs] : connected_outputs()) add_record(outputs);

    const auto joint = std::make_shared<const Graph>(graph_);
    const auto readings = std::make_shared<const Readings>(graph_, is_changeable_);
    for (Record& record : records_) {
      record.backward.joint = joint;
      record.backward.readings = readings;
      for (size_t i = 0; i < record.saved.size(); ++i) {
        Saved& saved = record.saved[i];
        const bool is_result =
            saved.port.side == Port::Side::Output && saved.port.index < outputs_.count();
        saved.is_exclusive = !is_result && savers_[record.backward.saved[i].node] == 1;
      }
    }
    return std::move(records_);
  }

 private:
  /// The outputs that are not observed, grouped by the nodes that their gradients pass.
  std::map<int, std::vector<int>> connected_outputs() const {
    std::vector<int> unobserved;
    std::vector<bool> is_passed(forward_size_);
    for (int i = 0; i < outputs_.count(); ++i) {
      if (!active_[outputs_[i]] || boundary_.outputs[i].is_observed || at_cuts_.contains(i))
        continue;
      unobserved.push_back(i);
      is_passed[outputs_[i]] = true;
    }
    DisjointSets sets(forward_size_);
    for (NodeId id = forward_size_; id-- > 0;) {
      if (!is_passed[id] || sources_.contains(id)) continue;
      const Node& node = graph_[id];
      for (size_t i = 0; i < node.operands.size(); ++i) {
        if (!active_[node.operands[i]] || !carries_gradient(node, i)) continue;
        is_passed[node.operands[i]] = true;
        sets.join(node.operands[i], id);
      }
    }
    std::map<int, std::vector<int>> groups;
    for (const int output : unobserved) groups[sets.root(outputs_[output])].push_back(output);
    return groups;
  }

  void add_record(const std::vector<int>& outputs) {
    std::vector<NodeId> nodes;
    for (const int output : outputs) nodes.push_back(outputs_[output]);
    const NodeId first = graph_.size();
    const Sweep sweep = sweep_back(graph_, nodes, active_, sources_);
    active_ = find_active(graph_, boundary_);

    Record& record = records_.emplace_back();
    Backward& backward = record.backward;
    record.outputs = outputs;
    for (const NodeId node : nodes)
      backward.cotangent_slots.push_back(sweep.cotangent_slots.at(node));
    for (const auto& [node, cotangent_slot] : sweep.cotangent_slots)
      backward.all_cotangent_slots.push_back(cotangent_slot);
    for (const auto& [source, gradient] : sweep.gradients) {
      const Resident& resident = residents_.at(source);
      record.inputs.push_back(resident.port);
      backward.gradients.push_back(
          {gradient, graph_[source].dtype, strides_for(source), resident.lasting != Lasting::Yes});
    }

    const Needs needs = find_needs(graph_, sweep, first);
    const std::set<NodeId> kept = kept_by_eager(graph_, needs.reads);
    const auto saving_of = [&](Reading reading) { return saving(reading, kept); };
    for (Reading reading : choose_saved(graph_, Readings(graph_, is_changeable_), needs.values,
                                        sources_, saving_of)) {
      const NodeId id = reading.node;
      const bool is_stored = saving_of(reading) == Saving::Stored;
      reading.is_late &= !is_stored;
      if (!backward.saved.empty() && backward.saved.back() == reading) continue;
      backward.saved.push_back(reading);
      const bool has_history = sources_.contains(id) || std::ranges::count(nodes, id) > 0;
      const bool is_tracked = sweep.cotangent_slots.contains(id) && (is_stored || !has_history);
      record.saved.push_back({is_stored ? store(id) : residents_.at(id).port, is_tracked});
      ++savers_[id];
      if (is_tracked) backward.cotangent_slots.push_back(sweep.cotangent_slots.at(id));
    }
  }

  Saving saving(Reading reading, const std::set<NodeId>& kept) const {
    const NodeId id = reading.node;
    if (const auto resident = residents_.find(id); resident != residents_.end()) {
      const Lasting lasting = resident->second.lasting;
      if (lasting == Lasting::Yes) return kept.contains(id) ? Saving::Kept : Saving::Prolonged;
      return is_changeable_[id] && reading.is_late && kept.contains(id) ? Saving::Kept
                                                                        : Saving::Stored;
    }
    // A cotangent could not enter at an index map, or at a value that only the sweep computes.
    const bool is_map = graph_[id].is<prim::View>() || graph_[id].is<prim::Reshape>();
    // What a rule builds again, under no op's name, it means to be recomputed.
    const bool is_rebuilt = id >= forward_size_ && (active_[id] || graph_[id].origin < 0);
    return is_map || is_rebuilt ? Saving::Impossible : Saving::Stored;
  }

  Port store(NodeId id) {
    const auto [known, is_new] = stored_.emplace(id, outputs_.size() + stored_.size());
    if (is_new) graph_.output({graph_, id}, strides_for(id));
    return {Port::Side::Output, known->second};
  }

  /// Like its own, or else like those of the last tensor of its shape: an output, if there is one.
  Dims strides_for(NodeId id) const {
    const Dims& sizes = graph_[id].sizes;
    Dims like = contiguous_strides(sizes);
    for (const auto& [node, resident] : residents_) {
      if (graph_[node].sizes != sizes || std::ranges::count(resident.strides, 0) > 0) continue;
      like = resident.strides;
      if (node == id) break;
    }
    return dense_strides_like(sizes, like);
  }

  Graph& graph_;
  const Boundary& boundary_;
  NodeId forward_size_;
  std::vector<bool> active_;
  std::vector<bool> is_changeable_;
  Table<NodeId> outputs_;  // Before any were added.
  std::map<NodeId, Resident> residents_;
  std::set<NodeId> sources_;  // Where a sweep ends: arguments, and observed outputs with a record.
  std::set<int> at_cuts_;     // The outputs at cuts.
  std::map<NodeId, int> stored_;
  std::map<NodeId, int> savers_;  // How many records save each node.
  std::vector<Record> records_;
};

}  // namespace

std::vector<Record> differentiate(Graph& graph, const Boundary& boundary) {
  ensure(graph.keeps_markers(), "a graph to differentiate keeps its markers");
  std::map<NodeId, int> outputs;
  int count = 0;
  for (const Result& result : graph.results()) {
    if (result.argument == Result::kFresh) outputs.emplace(result.node, count++);
  }
  Boundary extended = boundary;
  std::vector<std::vector<int>> sections;
  for (const std::vector<NodeId>& cut : choose_cuts(graph, find_active(graph, boundary))) {
    std::vector<int> section;
    for (const NodeId node : cut) {
      const auto [known, is_new] = outputs.emplace(node, std::ssize(extended.outputs));
      if (is_new) {
        graph.output({graph, node});
        extended.outputs.push_back({.is_observed = false, .lasting = Lasting::Yes});
      }
      if (!extended.outputs[known->second].is_observed) section.push_back(known->second);
    }
    if (!section.empty()) sections.push_back(std::move(section));
  }
  return Recorder(graph, extended).run(sections);
}

}  // namespace spotweld::autodiff
