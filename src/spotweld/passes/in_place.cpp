#include "spotweld/passes/in_place.h"

#include <algorithm>
#include <map>
#include <utility>

#include "spotweld/kernel/analysis.h"

namespace spotweld {
namespace {

/// The addresses `offset` + the sum of stride * i, for each i in its range.
struct Footprint {
  int64_t offset;
  std::vector<std::pair<int64_t, Range>> steps = {};

  /// Of the addresses without the steps that are multiples of `period`, which may be 0 for none.
  Range range_modulo(int64_t period) const {
    Index rest = offset;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (period == 0 || steps[i].first % period != 0)
        rest.add_term(static_cast<int>(i), steps[i].first);
    }
    return rest.range([&](int i) { return steps[static_cast<size_t>(i)].second; });
  }
};

Footprint footprint_of(const Kernel& kernel, const Index& index) {
  Footprint footprint{index.offset()};
  for (const Index::Term& term : index.terms()) {
    footprint.steps.emplace_back(term.coefficient, kernel.range_of(Index::of(term.atom)));
  }
  return footprint;
}

Footprint footprint_of(const Dims& sizes, const Result& result) {
  Footprint footprint{result.offset};
  for (size_t d = 0; d < sizes.size(); ++d)
    footprint.steps.emplace_back(result.strides[d], Range{0, sizes[d] - 1});
  return footprint;
}

/// False if they lie apart, or do so within each period of one of the strides, as x[:, ::2] and
/// x[:, 1::2] do.
bool may_overlap(const Footprint& a, const Footprint& b) {
  const auto are_apart = [&](int64_t period) {
    const Range left = a.range_modulo(period);
    const Range right = b.range_modulo(period);
    // An address of one less an address of the other must never be 0, modulo the period.
    const int64_t low = left.low - right.high;
    const int64_t high = left.high - right.low;
    if (period == 0) return low > 0 || high < 0;
    const int64_t phase = (low % period + period) % period;
    return phase != 0 && phase + (high - low) < period;
  };
  return !are_apart(0) && std::ranges::none_of(a.steps, [&](const auto& step) {
    return are_apart(std::abs(step.first));
  });
}

/// A load of an argument's old contents.
struct Read {
  size_t kernel;
  Index index;
  Footprint footprint;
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
  return store.kind == Effect::Kind::Store && kernel.axes_of(store.index) == store.axes &&
         std::ranges::none_of(kernel.effects, is_another_pass) &&
         std::ranges::none_of(live_exprs(kernel, ExprKind::Reduce), rereads_inside_pass);
}

}  // namespace

std::set<BufferId> overlapping_writes(const Graph& graph) {
  std::map<int, std::vector<std::pair<BufferId, Footprint>>> writes_to;
  std::set<BufferId> overlapping;
  BufferId next = graph.argument_count();
  for (const Result& result : graph.results()) {
    const BufferId buffer = next++;
    if (result.argument == Result::kFresh) continue;
    const Footprint footprint = footprint_of(graph[result.node].sizes, result);
    for (const auto& [other, earlier] : writes_to[result.argument]) {
      if (may_overlap(footprint, earlier)) overlapping.insert({buffer, other});
    }
    writes_to[result.argument].emplace_back(buffer, footprint);
  }
  return overlapping;
}

std::set<BufferId> mark_overwrites(KernelSequence& plan) {
  for (PlannedKernel& planned : plan.kernels) {
    for (Effect& effect : planned.kernel.effects) effect.overwrites = false;
  }
  std::set<BufferId> unsafe;
  const auto is_rewritten = [](const Buffer& buffer) {
    return buffer.kind == Buffer::Kind::Rewritten;
  };
  if (std::ranges::none_of(plan.buffers, is_rewritten)) return unsafe;

  // Going backwards, these hold what this kernel and the later ones do.
  Table<std::vector<Read>> reads(plan.buffers.count());
  bool may_fail = false;
  for (size_t at = plan.kernels.size(); at-- > 0;) {
    if (const std::optional<PlannedCall>& call = plan.kernels[at].call) {
      may_fail = true;
      for (const auto* references : {&call->inputs, &call->outputs}) {
        for (const PlannedCall::Reference& each : *references) {
          if (is_rewritten(plan.buffers[each.buffer])) unsafe.insert(each.buffer);
        }
      }
    }
    Kernel& kernel = plan.kernels[at].kernel;
    for (const ExprId id : live_exprs(kernel, ExprKind::Load)) {
      reads[kernel[id].id].push_back(
          {at, kernel[id].index, footprint_of(kernel, kernel[id].index)});
    }
    for (const Effect& effect : kernel.effects) may_fail |= effect.kind == Effect::Kind::Check;
    for (Effect& store : kernel.effects) {
      if (!store.writes() || !is_rewritten(plan.buffers[store.id])) continue;
      bool is_safe = !may_fail;
      for (const Read& read : reads[plan.buffers[store.id].index]) {
        if (!may_overlap(read.footprint, footprint_of(kernel, store.index))) continue;
        is_safe &=
            read.kernel == at && read.index == store.index && can_wait_for_reads(kernel, store);
        store.overwrites = true;
      }
      if (!is_safe) unsafe.insert(store.id);
    }
  }
  return unsafe;
}

std::vector<int> reuse_donations(const Graph& graph, std::span<const Donation> donations,
                                 KernelSequence& plan) {
  std::vector<int> taken;
  BufferId next = graph.argument_count();
  for (const Result& result : graph.results()) {
    Buffer& buffer = plan.buffers[next++];
    if (result.argument != Result::kFresh) continue;
    const Node& node = graph[result.node];
    const auto take = [&](const Donation& donation) {
      if (donation.dtype != node.dtype || donation.layout != Layout{node.sizes, result.strides} ||
          donation.argument >= graph.argument_count() ||
          std::ranges::count(taken, donation.argument) > 0) {
        return false;
      }
      const Buffer fresh = std::exchange(buffer, {Buffer::Kind::Rewritten, donation.argument});
      if (mark_overwrites(plan).empty()) return true;
      buffer = fresh;
      mark_overwrites(plan);
      return false;
    };
    const auto donation = std::ranges::find_if(donations, take);
    taken.push_back(donation == donations.end() ? Result::kFresh : donation->argument);
  }
  return taken;
}

}  // namespace spotweld
