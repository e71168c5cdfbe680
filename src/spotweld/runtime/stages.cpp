#include "spotweld/runtime/stages.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "spotweld/ir/builder.h"
#include "spotweld/support/table.h"

namespace spotweld {
namespace {

/// Elements in a slot.
struct Stored {
  int slot;
  DType dtype;
  Layout layout;

  bool is_like(DType other_dtype, const Layout& other) const {
    for (size_t d = 0; d < layout.sizes.size(); ++d) {
      if (layout.sizes[d] > 1 && layout.strides[d] != other.strides[d]) return false;
    }
    return dtype == other_dtype;
  }

  SlotAddress address() const { return {slot, layout.offset * byte_size(dtype)}; }
};

/// Such a node is built again in each stage that reads it.
bool is_free(const Node& node) {
  return node.operands.empty() || node.is<prim::View>() || node.is<prim::Reshape>();
}

class Cutter {
 public:
  explicit Cutter(const Graph& graph)
      : graph_(graph), slot_count_(graph.argument_count()), homes_(graph.size()) {
    for (const Result& result : graph.results()) {
      if (result.argument != Result::kFresh) continue;
      const Node& node = graph[result.node];
      unwritten_.emplace(unmarked(graph, result.node),
                         Stored{slot_count_++, node.dtype, {node.sizes, result.strides}});
    }
    cut_.first_temporary = slot_count_;
  }

  Stages run(std::span<const Outline* const> outlines) {
    for (const Outline* outline : outlines) {
      if (std::ranges::any_of(outline->results, [&](NodeId id) { return is_own(*outline, id); }))
        add_stage(*outline);
    }
    begin_stage(graph_.size());
    while (!unwritten_.empty()) {
      const auto output = unwritten_.extract(unwritten_.begin());
      store(compute(output.key()), output.mapped());
    }
    for (Result result : graph_.results()) {
      if (result.argument == Result::kFresh) continue;
      result.node = compute(unmarked(graph_, result.node)).id();
      stage().graph.add_result(std::move(result));
    }
    return std::move(cut_);
  }

 private:
  /// Where a node's value is to be had: from the stage that computed it, or from memory.
  struct Home {
    int stage = -1;
    NodeId copy = -1;
    std::optional<Stored> stored = {};
  };

  /// False if the value was there before the call, as it is when a call is repeated.
  bool is_own(const Outline& outline, NodeId id) const {
    return id >= outline.begin && !graph_[id].operands.empty();
  }

  int current() const { return static_cast<int>(cut_.stages.size()) - 1; }
  Stage& stage() { return cut_.stages.back(); }

  /// A call's own checks come before it, so a target never sees bad data.
  void begin_stage(NodeId checks_end) {
    cut_.stages.push_back({graph_.empty_copy(), {}});
    copies_.clear();
    for (; next_check_ < checks_end; ++next_check_) {
      if (graph_[next_check_].is<prim::Check>()) compute(next_check_);
    }
  }

  void add_stage(const Outline& outline) {
    begin_stage(outline.end);
    stage().outline = &outline;
    std::vector<Stored> updated;
    for (size_t i = 0; i < outline.inputs.size(); ++i) {
      const Composite::Tensor& input = outline.composite.inputs[i];
      const Stored place = input.is_written
                               ? updated.emplace_back(copy_of(outline.inputs[i], input))
                               : in_memory(outline.inputs[i], input);
      stage().call_inputs.push_back(place.address());
    }
    const NodeId* result = outline.results.begin();
    const auto define = [&](const Stored& place) {
      if (is_own(outline, *result)) homes_[*result].stored = place;
      ++result;
    };
    for (const Composite::Tensor& output : outline.composite.outputs) {
      const Stored place = place_for(*result, output.dtype, output.layout);
      stage().call_outputs.push_back(place.address());
      define(place);
    }
    for (const Stored& place : updated) define(place);
  }

  Stored copy_of(NodeId id, const Composite::Tensor& tensor) {
    return store(compute(id), temporary(tensor.dtype, tensor.layout));
  }

  Stored in_memory(NodeId id, const Composite::Tensor& tensor) {
    const Node& node = graph_[id];
    std::optional<Stored> known = homes_[id].stored;
    if (const auto* input = node.as<prim::Input>())
      known = {input->argument, node.dtype, {node.sizes, input->strides, input->offset}};
    if (known && known->is_like(tensor.dtype, tensor.layout)) return *known;
    const Value value = compute(id);
    const Stored place = store(value, place_for(id, tensor.dtype, tensor.layout));
    if (!node.operands.empty()) homes_[id].stored = place;
    return place;
  }

  /// An output of the graph, if the value is one: that saves a copy.
  Stored place_for(NodeId id, DType dtype, const Layout& layout) {
    const auto output = unwritten_.find(id);
    if (output == unwritten_.end() || !output->second.is_like(dtype, layout))
      return temporary(dtype, layout);
    return unwritten_.extract(output).mapped();
  }

  Stored temporary(DType dtype, const Layout& layout) {
    cut_.temporary_bytes.push_back(layout.span() * byte_size(dtype));
    return {slot_count_++, dtype, layout};
  }

  Stored store(Value value, const Stored& place) { return store(stage(), value.id(), place); }

  static Stored store(Stage& in, NodeId id, const Stored& place) {
    in.graph.add_result({id, place.layout.strides});
    in.outputs.push_back(place.address());
    return place;
  }

  /// Has the stage that computed a node store it too, laid out as that stage's call likes it.
  void keep(NodeId id) {
    const Node& node = graph_[id];
    Stage& earlier = cut_.stages[static_cast<size_t>(homes_[id].stage)];
    Layout layout = Layout::contiguous(node.sizes);
    for (const Composite::Tensor& input : earlier.outline->composite.inputs) {
      if (input.layout.sizes == node.sizes) layout = input.layout;
    }
    homes_[id].stored = store(earlier, homes_[id].copy, place_for(id, node.dtype, layout));
  }

  /// Copies into this stage whatever the node needs that no earlier one has.
  Value compute(NodeId root) {
    Graph& into = stage().graph;
    std::set<NodeId> missing;
    for (std::vector<NodeId> open{root}; !open.empty();) {
      const NodeId id = open.back();
      open.pop_back();
      if (copies_.contains(id) || missing.contains(id)) continue;
      if (!homes_[id].stored && homes_[id].stage >= 0) keep(id);
      if (const std::optional<Stored>& place = homes_[id].stored) {
        into.resume_origin(graph_[id].origin);
        copies_[id] =
            cast(into.input(place->slot, place->dtype, place->layout), graph_[id].dtype).id();
        continue;
      }
      missing.insert(id);
      for (const NodeId operand : graph_[id].operands) open.push_back(unmarked(graph_, operand));
    }
    for (const NodeId id : missing) {
      Node node = graph_[id];
      for (NodeId& operand : node.operands) operand = copies_.at(unmarked(graph_, operand));
      into.resume_origin(node.origin);
      copies_[id] = into.add(std::move(node)).id();
      if (!is_free(graph_[id])) homes_[id] = {current(), copies_[id]};
    }
    return {into, copies_.at(root)};
  }

  const Graph& graph_;
  Stages cut_;
  int slot_count_;
  Table<Home> homes_;
  std::multimap<NodeId, Stored> unwritten_;  // The graph's outputs that no stage stores yet.
  std::map<NodeId, NodeId> copies_;          // In the current stage.
  NodeId next_check_ = 0;
};

}  // namespace

Stages cut_into_stages(const Graph& graph, std::span<const Outline* const> outlines) {
  return Cutter(graph).run(outlines);
}

}  // namespace spotweld
