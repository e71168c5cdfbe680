#include "spotweld/passes/dataflow.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "spotweld/kernel/analysis.h"
#include "spotweld/passes/partitioner.h"

namespace spotweld {
namespace {

using Cause = Dataflow::Cause;
using Place = Dataflow::Place;

bool only_renames(const Node& node) { return node.is<prim::View>() || node.is<prim::Reshape>(); }

bool is_in_memory(const Graph& graph, const Use& use) {
  return use.loaded_from || graph[use.node].is<prim::Input>();
}

/// One of the user's ops reads a value that it did not compute.
struct Handover {
  NodeId value;
  int reader;
  int64_t bytes;
  bool is_loaded;
};

std::vector<Handover> handovers_in(const Graph& graph, const Group& group) {
  std::vector<Handover> handovers;
  for (const Use& use : group.uses) {
    const Node& reader = graph[use.node];
    if (only_renames(reader)) continue;
    for (UseId from : use.operands) {
      if (from == kNoUse) continue;
      int64_t count = graph[group.uses[from].node].count();
      if (reader.is<prim::Gather>()) count = std::min(count, reader.count());
      while (!group.uses[from].operands.empty() && only_renames(graph[group.uses[from].node])) {
        from = group.uses[from].operands[0];
        count = std::min(count, graph[group.uses[from].node].count());
      }
      const Use& source = group.uses[from];
      const Node& value = graph[source.node];
      const bool is_loaded = is_in_memory(graph, source);
      if (is_loaded || (!value.operands.empty() && value.origin != reader.origin))
        handovers.push_back(
            {source.node, reader.origin, count * byte_size(value.dtype), is_loaded});
    }
  }
  return handovers;
}

/// Alone, each op would read each of its operands once, and store its results.
int64_t saved_bytes(const Graph& graph, const Group& group) {
  std::vector<Handover> handovers = handovers_in(graph, group);
  std::ranges::sort(handovers, {},
                    [](const Handover& h) { return std::tuple(h.value, h.reader, -h.bytes); });
  const auto is_stored = [&](NodeId id) {
    return std::ranges::any_of(group.sinks, [&](const Sink& sink) {
      return sink.placement && group.uses[sink.use].node == id;
    });
  };
  int64_t saved = 0;
  const Handover* last = nullptr;
  for (const Handover& next : handovers) {
    if (last != nullptr && last->value == next.value) {
      if (last->reader != next.reader) saved += next.bytes;
    } else if (!next.is_loaded) {
      const Node& value = graph[next.value];
      saved += next.bytes + (is_stored(next.value) ? 0 : value.count() * byte_size(value.dtype));
    }
    last = &next;
  }
  return saved;
}

/// Whether a use follows a reduction with no broadcast between them.
bool waits_for_reduction(const Graph& graph, const Group& group, UseId start) {
  Table<char> seen(group.uses.count());
  for (std::vector<UseId> open{start}; !open.empty();) {
    const Use& use = group.uses[open.back()];
    open.pop_back();
    if (graph[use.node].reduces() && !use.loaded_from) return true;
    for (const UseId operand : use.operands) {
      if (operand != kNoUse && std::exchange(seen[operand], 1) == 0 &&
          graph[group.uses[operand].node].count() == graph[use.node].count())
        open.push_back(operand);
    }
  }
  return false;
}

class Tracer {
 public:
  Tracer(const Graph& graph, const Group& group, const Table<Buffer>& buffers)
      : graph_(graph), group_(group), buffers_(buffers) {}

  Dataflow::Edge read(BufferId id, DType dtype) const {
    for (const Use& use : group_.uses) {
      const Node& node = graph_[use.node];
      const auto* input = node.as<prim::Input>();
      if (use.loaded_from ? use.loaded_from->buffer != id : !input || input->argument != id)
        continue;
      if (node.is<prim::Concat>()) return tensor(id, dtype, node.sizes, Cause::Pieces);
      const bool is_full = group_.operations > partitioning::kMostOperations;
      Dims sizes = node.sizes;
      for (size_t d = 0; input != nullptr && d < sizes.size(); ++d)
        sizes[d] = input->strides[d] == 0 ? 1 : sizes[d];  // A broadcast is read once.
      return tensor(id, dtype, sizes, is_full ? Cause::Size : Cause::Unknown);
    }
    return partial_results(id, dtype);
  }

  Dataflow::Edge written(BufferId id, DType dtype) const {
    for (const Sink& sink : group_.sinks) {
      if (!sink.placement || sink.placement->buffer != id) continue;
      Cause cause = buffers_[id].kind == Buffer::Kind::Temporary ? Cause::Reuse : Cause::Result;
      if (group_.scatters()) {
        cause = Cause::Scatter;
      } else if (waits_for_reduction(graph_, group_, sink.use)) {
        cause = Cause::Reduction;
      }
      return tensor(id, dtype, graph_[group_.uses[sink.use].node].sizes, cause);
    }
    return partial_results(id, dtype);
  }

 private:
  /// The buffers that a group does not name were added when its reductions were split.
  Dataflow::Edge partial_results(BufferId id, DType dtype) const {
    return tensor(id, dtype, {buffers_[id].bytes / byte_size(dtype)}, Cause::Chunks);
  }

  Dataflow::Edge tensor(BufferId id, DType dtype, const Dims& sizes, Cause cause) const {
    switch (buffers_[id].kind) {
      case Buffer::Kind::Temporary: return {Place::Temporary, id, dtype, sizes, cause};
      case Buffer::Kind::Output: return {Place::Output, buffers_[id].index, dtype, sizes, cause};
      default: return {Place::Argument, buffers_[id].index, dtype, sizes, cause};
    }
  }

  const Graph& graph_;
  const Group& group_;
  const Table<Buffer>& buffers_;
};

}  // namespace

Dataflow dataflow_of(const Graph& graph, const Group& group, const Kernel& kernel,
                     const Table<Buffer>& buffers, bool is_first) {
  const Tracer tracer(graph, group, buffers);
  Dataflow flow{{}, {}, is_first ? saved_bytes(graph, group) : 0};
  SmallVector<BufferId, 16> seen;
  const auto is_new = [&](BufferId id) {
    if (std::ranges::count(seen, id) > 0) return false;
    seen.push_back(id);
    return true;
  };
  for (const Effect& effect : kernel.effects) {
    if (!effect.writes() || !is_new(effect.id)) continue;
    flow.writes.push_back(tracer.written(effect.id, effect.dtype));
    if (effect.kind == Effect::Kind::Add) flow.reads.push_back(flow.writes.back());
  }
  for (const ExprId id : live_exprs(kernel, ExprKind::Load)) {
    if (is_new(kernel[id].id)) flow.reads.push_back(tracer.read(kernel[id].id, kernel[id].dtype));
  }
  return flow;
}

Dataflow dataflow_of_copy(const Node& value, int temporary, int argument) {
  return {{{Place::Temporary, temporary, value.dtype, value.sizes, Cause::Overwrite}},
          {{Place::Argument, argument, value.dtype, value.sizes, Cause::Result}}};
}

}  // namespace spotweld
