#include "spotweld/passes/partition.h"

#include <algorithm>
#include <limits>
#include <queue>
#include <utility>

#include "spotweld/passes/operand_positions.h"
#include "spotweld/passes/partitioner.h"

namespace spotweld {
namespace partitioning {
namespace {

// Storing an element and loading it again, in additions.
constexpr double kRoundTripCost = 24;
// These bound a kernel's size, and so the time to compile it.
constexpr size_t kMostCopies = 16;
constexpr int kMostComputedAtoms = 32;
constexpr int64_t kSmallRatio = 64;
constexpr int kMostScalarCost = 12;

}  // namespace

std::vector<Group> Partitioner::run(const std::vector<Root>& roots) {
  for (const Root& root : roots) demands_[root.node].placements.push_back(root.placement);
  for (NodeId id = 0; id < graph_.size(); ++id) {
    for (const NodeId operand : graph_[id].operands) ++demands_[operand].unplaced_users;
    for (const NodeId earlier : updates_.waits_for[id]) ++demands_[earlier].unplaced_users;
  }
  // Groups grow as far as they can before another begins, and large ones begin first: then the
  // small results that come with them, like a norm's statistics, find a group to join.
  std::priority_queue<std::pair<int64_t, NodeId>> ready;
  const auto offer = [&](NodeId id) {
    if (demands_[id].unplaced_users > 0) return;
    const bool grows_group = !demands_[id].uses.empty() && is_best_inlined(id);
    const int64_t size = is_small_fill(id) ? -1 : graph_[id].count();
    ready.emplace(grows_group ? std::numeric_limits<int64_t>::max() : size, id);
  };
  for (NodeId id = 0; id < graph_.size(); ++id) offer(id);
  while (!ready.empty()) {
    const NodeId id = ready.top().second;
    ready.pop();
    place(id);
    const auto release = [&](NodeId earlier) {
      --demands_[earlier].unplaced_users;
      offer(earlier);
    };
    std::ranges::for_each(graph_[id].operands, release);
    std::ranges::for_each(updates_.waits_for[id], release);
  }
  return in_running_order();
}

void Partitioner::place(NodeId id) {
  const Node& node = graph_[id];
  Demand& demand = demands_[id];
  if (node.is<prim::Check>()) return place_check(id);
  if (node.is<prim::Call>()) return place_call(id);
  if (node.is<prim::Project>()) return place_result(id);
  if (node.product() != nullptr) return place_contraction(id);
  if (demand.placements.empty()) {
    if (is_best_inlined(id)) return compute_in_users(id);
    demand.placements.push_back(add_temporary(buffers_, node.dtype, node.sizes, strides_for(id)));
  }
  if (!sums_[id].scatters.empty()) return store_scatter_sum(id);
  if (is_running_sum_[id]) return store_running_sum(id);
  if (node.is<prim::View>() && is_running_sum_[node.operands[0]] && store_through(id)) return;
  if (interleaves_products(id) && store_interleaved(id)) return;
  if (is_stored_by_piece(id, demand.placements[0])) return store_pieces(id);

  const UseRef stored = add_sinks(id, site_to_store(id));
  // A leaf is cheaper to read where it was than where it is copied to.
  for (const UseRef use : demand.uses) {
    if (use.group == stored.group || (node.operands.empty() && updates_.must_store[id] == 0)) {
      compute(use);
    } else {
      load(use, demand.placements[0]);
      demand.readers.push_back(use.group);
    }
  }
  for (const GroupId reader : demand.readers) successors_[stored.group].push_back(reader);
}

/// A check is passed through wherever it is used, and tested in one place that sees all of it.
void Partitioner::place_check(NodeId id) {
  Demand& demand = demands_[id];
  const Node& node = graph_[id];
  // Otherwise each kernel of a long chain of checks would pass through all of the earlier ones.
  const bool is_stored =
      (demand.uses.size() > kMostCopies && !graph_[node.operands[0]].operands.empty()) ||
      updates_.must_store[id] != 0;
  if (is_stored && demand.placements.empty())
    demand.placements.push_back(add_temporary(buffers_, node.dtype, node.sizes, strides_for(id)));
  const UseRef tested = add_sinks(id, site_to_store(id));
  groups_[tested.group].sinks.push_back({tested.use, std::nullopt});
  for (const UseRef use : demand.uses) {
    if (is_stored && use.group != tested.group) {
      load(use, demand.placements[0]);
      demand.readers.push_back(use.group);
    } else {
      compute(use);
    }
  }
  for (const GroupId reader : demand.readers) successors_[tested.group].push_back(reader);
}

bool Partitioner::is_best_inlined(NodeId id) const {
  const Node& node = graph_[id];
  const UseRefs& uses = demands_[id].uses;
  if (uses.empty()) return true;
  if (updates_.must_store[id] != 0 || stands_alone(id) || node.is<prim::Project>()) return false;
  if (node.operands.empty() || node.is<prim::View>()) return true;
  if (interleaves_products(id)) return false;
  // It takes the place of its contraction, which would otherwise be stored.
  if (node.product() != nullptr || epilogues_[id] == Epilogue::End) return are_tiled_once(id);
  if (uses.size() > kMostCopies || !sums_[id].scatters.empty() || is_running_sum_[id] ||
      (node.is<prim::Concat>() && node.operands.size() > kMostPieces)) {
    return false;
  }
  const auto count = static_cast<double>(node.count());
  double evaluations = 0;
  bool is_shared = traits_[id].reduced == Reduced::No;
  for (const UseRef use : uses) {
    const Group& group = groups_[use.group];
    const AxisSet axes = axes_of(use);
    if (group.operations > kMostOperations || group.space.axis_count() > kMostAxes) return false;
    if (group.is_for_tiles && !can_run_on_tiles(id, use)) return false;
    if (node.is<prim::Reshape>() && group.space.computed_atoms() > kMostComputedAtoms) return false;
    if (traits_[id].reduced != Reduced::No && !has_level_for(id, group, axes)) return false;
    const bool is_in_segment = (axes & group.space.segment_axes()) != 0;
    // What a segment's channels share is computed without vectors.
    if (is_in_segment && group.is_shared(axes) && traits_[id].cost > kMostScalarCost) return false;
    if (node.is<prim::SegmentReduce>() && (is_in_segment || group.scatters())) return false;
    const bool runs_once =
        traits_[id].reduced != Reduced::No || node.count() <= limits_.table_elements;
    const double once = group.space.volume(axes);
    evaluations +=
        runs_once || group.repeats_only_within_points(axes) ? once : group.evaluations(axes);
    // The usual length of a segment is rounded up.
    is_shared &= group.is_shared(axes) && (is_in_segment || once <= count);
  }
  if (node.is<prim::Reshape>()) return !is_small_beside_users(id);
  // Each piece of a Concat is asked for everywhere, but masked loads cost little.
  if (node.is<prim::Concat>()) return true;
  // A point's addresses and weights cost little beside its lookups, in any number of kernels.
  if (is_shared) return true;
  return (evaluations - count) * traits_[id].cost <= count * kRoundTripCost + kLaunchCost;
}

/// Seeing through a reshape splits the user's axes, which a much smaller operand is not worth.
bool Partitioner::is_small_beside_users(NodeId id) const {
  const auto least =
      static_cast<double>(std::max(kSmallRatio * graph_[id].count(), limits_.chunk_elements));
  return traits_[id].reduced == Reduced::No &&
         std::ranges::all_of(demands_[id].uses, [&](UseRef use) {
           const Group& group = groups_[use.group];
           return group.uses[use.use].is_broadcast && group.evaluations(axes_of(use)) >= least;
         });
}

/// Whether the group has, or can make, a place where a value on these axes is computed once.
bool Partitioner::has_level_for(NodeId id, const Group& group, AxisSet axes) const {
  switch (traits_[id].reduced) {
    case Reduced::No: return group.is_level(axes);
    case Reduced::ByRow: {
      // A few small sums must not leave a large tensor to as few tasks.
      const double rows = group.space.volume(axes);
      const bool starves = rows < static_cast<double>(limits_.enough_rows) &&
                           group.volume() > rows * static_cast<double>(limits_.longest_row);
      return group.is_level(axes) || (group.can_have_rows(axes) && !starves);
    }
    case Reduced::InChunks: break;
  }
  return group.is_domain(axes) && group.can_have_rows(axes) && !is_read_in_a_pass(id, group);
}

/// Whether a value reaches a use in this group through a broadcast, or through another reduction.
bool Partitioner::is_read_in_a_pass(NodeId id, const Group& group) const {
  AxisSet reduced = 0;
  for (const Use& use : group.uses) reduced |= use.reduced_over;
  return std::ranges::any_of(demands_[id].uses, [&](UseRef use) {
    return &groups_[use.group] == &group && (group.uses[use.use].is_broadcast ||
                                             (group.space.normalize(reduced) & axes_of(use)) != 0);
  });
}

GroupId Partitioner::add_group(const Dims& sizes) {
  successors_.add({});
  first_sizes_.add(sizes);
  return groups_.add(Group(sizes));
}

UseRef Partitioner::add_sinks(NodeId id, const Site& site) {
  const UseId use = request(site.group, id, site.position, false);
  for (const Placement& placement : demands_[id].placements) {
    groups_[site.group].sinks.push_back({use, placement});
  }
  return {site.group, use};
}

GroupId Partitioner::add_copy(NodeId id, const Placement& from, std::span<const Placement> to) {
  const GroupId copy = add_group(graph_[id].sizes);
  const UseId use = groups_[copy].add_use(id, groups_[copy].start());
  load({copy, use}, from);
  for (const Placement& placement : to) groups_[copy].sinks.push_back({use, placement});
  return copy;
}

void Partitioner::load_in_users(Demand& demand) {
  for (const UseRef use : demand.uses) {
    load(use, demand.placements[0]);
    demand.readers.push_back(use.group);
  }
}

void Partitioner::compute_in_users(NodeId id) {
  for (const UseRef use : demands_[id].uses) compute(use);
}

void Partitioner::compute(UseRef use) {
  Group& group = groups_[use.group];
  const NodeId id = group.uses[use.use].node;
  const AxisSet axes = axes_of(use);
  if (epilogues_[id] == Epilogue::End && can_have_tiles(group)) group.is_for_tiles = true;
  const Reduced reduced = traits_[id].reduced;
  const bool needs_rows =
      reduced == Reduced::InChunks || (reduced == Reduced::ByRow && !group.is_level(axes));
  if (needs_rows && group.can_have_rows(axes)) group.set_rows(axes);
  const bool is_broadcast = group.uses[use.use].is_broadcast && !graph_[id].reduces();
  request_operands(graph_, group, use.use, [&](NodeId operand, Position position) {
    if (rereads_strided_rows(id) && operand == graph_[id].operands[0])
      return load_factor(operand, {use.group, std::move(position)}, 1, true);
    const bool grows = graph_[operand].count() < graph_[id].count();
    return request(use.group, operand, std::move(position), is_broadcast || grows);
  });
}

/// Whether a Gather reads each row of a matrix many times, though the rows lie across memory.
bool Partitioner::rereads_strided_rows(NodeId id) const {
  constexpr int64_t kLeastWidth = 8;
  constexpr int64_t kLeastReads = 4;
  const Node& node = graph_[id];
  if (!node.is<prim::Gather>() || node.rank() != 2 || limits_.tile_vector_bytes == 0) return false;
  const Node& source = graph_[node.operands[0]];
  return source.rank() == 2 && node.sizes[1] >= kLeastWidth &&
         node.count() >= kLeastReads * source.count() &&
         traits_[node.operands[0]].strides[0] == 1 && traits_[node.operands[0]].strides[1] > 1 &&
         !is_affine(graph_, node.operands[1]) &&
         varying_dims(graph_[node.operands[1]]) == dim_set(0) &&
         is_affine(graph_, node.operands[2]);
}

void Partitioner::load(UseRef use, const Placement& placement) {
  groups_[use.group].uses[use.use].loaded_from = placement;
}

UseId Partitioner::request(GroupId in, NodeId id, Position position, bool is_broadcast) {
  Group& group = groups_[in];
  UseRefs& uses = demands_[id].uses;
  const auto known = std::ranges::find_if(uses, [&](UseRef use) {
    return use.group == in && group.space.same(group.uses[use.use].position, position);
  });
  const UseId use = known != uses.end()
                        ? known->use
                        : uses.emplace_back(UseRef{in, group.add_use(id, std::move(position))}).use;
  group.uses[use].is_broadcast |= is_broadcast;
  return use;
}

AxisSet Partitioner::axes_of(UseRef use) const {
  const Group& group = groups_[use.group];
  return group.space.axes_of(group.uses[use.use].position);
}

/// Producers first. Groups that overwrite an argument wait, since others may still read it.
std::vector<Group> Partitioner::in_running_order() {
  Table<int> waiting_for(groups_.count());
  for (const std::vector<GroupId>& readers : successors_) {
    for (const GroupId reader : readers) ++waiting_for[reader];
  }
  std::priority_queue<std::pair<bool, GroupId>> ready;
  const auto offer = [&](GroupId id) {
    if (waiting_for[id] == 0) ready.emplace(!writes_arguments(groups_[id]), id);
  };
  for (GroupId id = 0; id < groups_.count(); ++id) offer(id);
  std::vector<Group> ordered;
  while (!ready.empty()) {
    const GroupId id = ready.top().second;
    ready.pop();
    ordered.push_back(std::move(groups_[id]));
    for (const GroupId reader : successors_[id]) {
      --waiting_for[reader];
      offer(reader);
    }
  }
  ensure(ordered.size() == groups_.size(), "kernels do not depend on one another in a cycle");
  return ordered;
}

}  // namespace partitioning

Placement add_temporary(Table<Buffer>& buffers, DType dtype, const Dims& sizes, Dims like) {
  std::ranges::replace(like, 0, std::numeric_limits<int64_t>::max());
  const int64_t bytes = element_count(sizes) * byte_size(dtype);
  return {buffers.add({.kind = Buffer::Kind::Temporary, .bytes = bytes}),
          dense_strides_like(sizes, like)};
}

std::vector<Group> partition(const Graph& graph, const std::vector<Root>& roots,
                             Table<Buffer>& buffers, const Limits& limits, const Options& options,
                             Nesting nesting) {
  return partitioning::Partitioner(graph, buffers, limits, options, nesting).run(roots);
}

}  // namespace spotweld
