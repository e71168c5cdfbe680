#include "spotweld/passes/in_place.h"

#include <algorithm>
#include <map>

#include "spotweld/kernel/analysis.h"

namespace spotweld {
namespace {

bool intersect(Range a, Range b) { return a.low <= b.high && b.low <= a.high; }

/// A load of an argument's old contents.
struct Read {
  size_t kernel;
  Index index;
  Range range;
};

/// Whether each element is read only by the row that writes it, before that row's last pass ends.
bool can_wait_for_reads(const Kernel& kernel, const Effect& store) {
  const AxisSet rows = row_axes(kernel);
  const auto is_another_pass = [&](const Effect& other) {
    return other.overwrites && other.axes != rows && store.axes != rows && other.axes != store.axes;
  };
  const auto rereads_inside_pass = [&](ExprId id) {
    return kernel[id].axes != rows && (kernel[id].bound & store.axes) != 0;
  };
  return kernel.axes_of(store.index) == store.axes &&
         std::ranges::none_of(kernel.effects, is_another_pass) &&
         std::ranges::none_of(live_exprs(kernel, ExprKind::Reduce), rereads_inside_pass);
}

}  // namespace

std::set<BufferId> overlapping_writes(const Graph& graph) {
  std::map<int, std::vector<std::pair<BufferId, Range>>> writes_to;
  std::set<BufferId> overlapping;
  BufferId next = graph.argument_count();
  for (const Result& result : graph.results()) {
    const BufferId buffer = next++;
    if (result.argument == Result::kFresh) continue;
    const Range range{result.offset,
                      result.offset + span_of(graph[result.node].sizes, result.strides) - 1};
    for (const auto& [other, other_range] : writes_to[result.argument]) {
      if (intersect(range, other_range)) overlapping.insert({buffer, other});
    }
    writes_to[result.argument].emplace_back(buffer, range);
  }
  return overlapping;
}

std::set<BufferId> mark_overwrites(KernelSequence& plan) {
  std::set<BufferId> unsafe;
  const auto is_rewritten = [](const Buffer& buffer) {
    return buffer.kind == Buffer::Kind::Rewritten;
  };
  if (std::ranges::none_of(plan.buffers, is_rewritten)) return unsafe;

  // Going backwards, these hold what this kernel and the later ones do.
  Table<std::vector<Read>> reads(plan.buffers.count());
  bool may_fail = false;
  for (size_t at = plan.kernels.size(); at-- > 0;) {
    Kernel& kernel = plan.kernels[at].kernel;
    for (const ExprId id : live_exprs(kernel, ExprKind::Load)) {
      reads[kernel[id].id].push_back({at, kernel[id].index, kernel.range_of(kernel[id].index)});
    }
    for (const Effect& effect : kernel.effects) may_fail |= effect.kind == Effect::Kind::Check;
    for (Effect& store : kernel.effects) {
      if (store.kind != Effect::Kind::Store || !is_rewritten(plan.buffers[store.id])) continue;
      bool is_safe = !may_fail;
      for (const Read& read : reads[plan.buffers[store.id].index]) {
        if (!intersect(read.range, kernel.range_of(store.index))) continue;
        is_safe &=
            read.kernel == at && read.index == store.index && can_wait_for_reads(kernel, store);
        store.overwrites = true;
      }
      if (!is_safe) unsafe.insert(store.id);
    }
  }
  return unsafe;
}

}  // namespace spotweld
