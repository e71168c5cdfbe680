#include "spotweld/passes/pipeline.h"

#include <set>

#include "spotweld/ir/printer.h"
#include "spotweld/kernel/loop_nest.h"
#include "spotweld/kernel/printer.h"
#include "spotweld/kernel/verifier.h"
#include "spotweld/passes/in_place.h"
#include "spotweld/passes/lower.h"
#include "spotweld/passes/running_sums.h"
#include "spotweld/passes/split_reductions.h"
#include "spotweld/passes/tiling.h"
#include "spotweld/platform/dump.h"

namespace spotweld {
namespace {

std::vector<std::string> names_of(const Graph& graph, const std::set<int>& origins) {
  std::vector<std::string> names;
  for (const int origin : origins) {
    if (origin >= 0) names.push_back(graph.origins()[static_cast<size_t>(origin)]);
  }
  if (names.empty()) names.emplace_back("copy");
  return names;
}

std::set<int> origins_of(const Graph& graph, const Group& group) {
  // A product's kernel may store its result as the next one reads it, which is none of its work.
  const auto is_idle = [&](const Node& node) {
    return group.tiles && (node.is<prim::View>() || node.is<prim::Reshape>());
  };
  std::set<int> origins;
  for (const Use& use : group.uses) {
    // Leaves are shared between ops, and belong to whichever came first.
    const Node& node = graph[use.node];
    if (!use.loaded_from && !node.operands.empty() && !is_idle(node)) origins.insert(node.origin);
  }
  for (const Sink& sink : group.sinks) {
    if (const Node& node = graph[group.uses[sink.use].node]; !is_idle(node))
      origins.insert(node.origin);
  }
  origins.erase(-1);
  return origins;
}

PlannedKernel plan_tiles(const Graph& graph, const Group& group, Kernel kernel,
                         const Table<Buffer>& buffers) {
  Dataflow flow = dataflow_of(graph, group, kernel, buffers, true);
  PlannedKernel planned{std::move(kernel), names_of(graph, origins_of(graph, group)),
                        std::move(flow)};
  for (const Use& use : group.uses) {
    if (use.reduced_over == 0) continue;
    planned.origin = graph[use.node].origin;
    planned.flops += 2 * group.space.volume(group.space.axes_of(use.position) | use.reduced_over);
  }
  return planned;
}

PlannedKernel plan_call(const Graph& graph, const PlacedCall& placed) {
  const prim::Call& node = *graph[placed.node].as<prim::Call>();
  PlannedCall call{node.callee};
  for (size_t i = 0; i < node.inputs.size(); ++i)
    call.inputs.push_back({placed.inputs[i].buffer, node.inputs[i].dtype, placed.inputs[i].offset});
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const Placement& result = placed.results[i].value();
    call.outputs.push_back({result.buffer, node.outputs[i].dtype, result.offset});
  }
  return {{}, names_of(graph, {graph[placed.node].origin}), {}, std::move(call)};
}

std::string describe(const Graph& graph, const std::vector<Group>& groups) {
  std::string text;
  for (const Group& group : groups) {
    std::set<NodeId> nodes;
    if (group.call) nodes.insert(group.call->node);
    for (const Use& use : group.uses) {
      if (!use.loaded_from && !graph[use.node].operands.empty()) nodes.insert(use.node);
    }
    text += group.call ? "call" : "kernel";
    for (const NodeId id : nodes) text += fmt::format(" %{}", id);
    text += "\n";
  }
  return text;
}

std::string verify_and_describe(const Kernel& kernel) {
  verify(kernel);
  return to_string(kernel);
}

/// Buffer `argument_count + n` is result n. A `delayed` one is stored in a temporary, and copied to
/// its argument after everything else. Gives nothing if reductions must nest less freely.
std::optional<KernelSequence> plan_once(const Graph& graph, const std::set<BufferId>& delayed,
                                        const Limits& limits, const Options& options,
                                        Nesting nesting) {
  KernelSequence plan;
  for (int argument = 0; argument < graph.argument_count(); ++argument) {
    plan.buffers.add({Buffer::Kind::Argument, argument});
  }
  int outputs = 0;
  std::vector<Root> roots;
  for (const Result& result : graph.results()) {
    const BufferId buffer = plan.buffers.add(
        result.argument == Result::kFresh ? Buffer{Buffer::Kind::Output, outputs++}
                                          : Buffer{Buffer::Kind::Rewritten, result.argument});
    plan.buffers[buffer].has_untouched_parts = graph[result.node].is_arbitrary();
    if (graph[result.node].count() > 0 && !graph[result.node].is_arbitrary())
      roots.push_back({result.node, {buffer, result.strides, result.offset}});
  }
  std::vector<PlannedKernel> copies;
  for (Root& root : roots) {
    if (!delayed.contains(root.placement.buffer)) continue;
    const Node& node = graph[root.node];
    const Placement held =
        add_temporary(plan.buffers, node.dtype, node.sizes, root.placement.strides);
    copies.push_back(
        {lower_copy(node.dtype, node.sizes, held, root.placement),
         {"copy_"},
         dataflow_of_copy(node, held.buffer, plan.buffers[root.placement.buffer].index)});
    root.placement = held;
  }

  Table<int> failure_of(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const auto* check = graph[id].as<prim::Check>();
    if (check == nullptr) continue;
    failure_of[id] = static_cast<int>(plan.checks.size());
    plan.checks.push_back({check->kind, check->before, check->after, graph[id].dtype});
  }

  PassDump dump;
  const std::vector<Group> groups = partition(graph, roots, plan.buffers, limits, options, nesting);
  dump.after("partition", [&] { return describe(graph, groups); });
  for (const Group& group : groups) {
    if (group.call) {
      plan.kernels.push_back(plan_call(graph, *group.call));
      continue;
    }
    const std::set<int> origins = origins_of(graph, group);
    const size_t first = plan.kernels.size();
    Kernel whole = lower(graph, group, failure_of);
    dump.after("lower", [&] { return verify_and_describe(whole); });
    if (group.tiles) {
      plan.kernels.push_back(plan_tiles(graph, group, std::move(whole), plan.buffers));
      continue;
    }
    if (nesting != Nesting::Stored && repeats_reductions(whole)) return std::nullopt;
    for (Kernel& kernel : group.has_running_sums
                              ? split_running_sums(std::move(whole), plan.buffers)
                              : split_reductions(std::move(whole), plan.buffers, limits)) {
      Dataflow flow = dataflow_of(graph, group, kernel, plan.buffers, plan.kernels.size() == first);
      plan.kernels.push_back({std::move(kernel),
                              names_of(graph, origins),
                              std::move(flow),
                              {},
                              origins.empty() ? -1 : *origins.begin()});
    }
    dump.after("split reductions", [&] {
      if (plan.kernels.size() == first + 1) return std::string("still one kernel\n");
      std::string text;
      for (const PlannedKernel& part : std::span(plan.kernels).subspan(first))
        text += verify_and_describe(part.kernel) + "\n";
      return text;
    });
  }
  std::ranges::move(copies, std::back_inserter(plan.kernels));
  return plan;
}

}  // namespace

KernelSequence plan_kernels(const Graph& graph, const Limits& limits, const Options& options) {
  PassDump dump;
  const Graph simple = choose_contractions(graph, limits);
  dump.after("simplify", [&] { return to_string(simple); });
  std::set<BufferId> delayed = overlapping_writes(simple);
  Nesting nesting = Nesting::Free;
  while (true) {
    std::optional<KernelSequence> plan = plan_once(simple, delayed, limits, options, nesting);
    if (!plan) {
      nesting = nesting == Nesting::Free ? Nesting::ByRow : Nesting::Stored;
      continue;
    }
    const size_t before = delayed.size();
    delayed.merge(mark_overwrites(*plan));
    if (delayed.size() == before) return std::move(*plan);
  }
}

}  // namespace spotweld
