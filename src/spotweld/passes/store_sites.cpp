// Finds the group that stores a node.
#include <algorithm>
#include <utility>

#include "spotweld/passes/partitioner.h"
#include "spotweld/passes/siblings.h"

namespace spotweld::partitioning {

/// The group that can store a node at least cost: one that needs it, else one that reads what it
/// reads, else a new one.
Site Partitioner::find_site(NodeId id, const std::function<bool(const Site&)>& suits) {
  const Node& node = graph_[id];
  for (const UseRef use : demands_[id].uses) {
    Site site{use.group, groups_[use.group].uses[use.use].position};
    if (suits(site)) return site;
  }
  if (options_.fuse_siblings && epilogues_[id] == Epilogue::Outside) {
    for (const Ancestor& ancestor : aligned_ancestors(graph_, id)) {
      for (const UseRef use : demands_[ancestor.node].uses) {
        const Position& there = groups_[use.group].uses[use.use].position;
        Site site{use.group, {}};
        for (const int dim : ancestor.dims) {
          site.position.push_back(dim < 0 ? Index() : there[static_cast<size_t>(dim)]);
        }
        if (suits(site)) return site;
      }
    }
    for (GroupId group = is_small_fill(id) ? groups_.count() : 0; group-- > 0;) {
      const Site site{group, groups_[group].start()};
      if (first_sizes_[group] == node.sizes && suits(site)) return site;
    }
  }
  const GroupId group = add_group(node.sizes);
  return {group, groups_[group].start()};
}

Site Partitioner::site_to_store(NodeId id) {
  return find_site(id, [&](const Site& site) { return can_store(id, site); });
}

/// It reads nothing, so any group of its sizes can store it and save a launch.
bool Partitioner::is_small_fill(NodeId id) const {
  return graph_[id].is<prim::Constant>() && static_cast<double>(graph_[id].count()) <= kLaunchCost;
}

/// Whether the group has room for another sink, and would meet each element of a node once.
bool Partitioner::can_visit(NodeId id, const Site& site) const {
  const Group& group = groups_[site.group];
  if (group.is_for_tiles && (group.tiles || epilogues_[id] == Epilogue::Outside)) return false;
  // Indices are then read from memory only once.
  const bool checks_entries = graph_[id].is<prim::Check>() && demands_[id].placements.empty() &&
                              site.position.size() == 1 &&
                              std::ranges::count(group.whole_segments, site.position[0]) > 0 &&
                              group.space.range_of(site.position[0]).high + 1 == graph_[id].count();
  return !group.call && group.sinks.size() < kMostSinks &&
         group.operations <= kMostOperations / 2 && group.space.axis_count() <= kMostAxes / 2 &&
         (checks_entries || group.space.visits_once(site.position, graph_[id].sizes));
}

bool Partitioner::can_store(NodeId id, const Site& site) const {
  if (!can_visit(id, site) || stands_alone(id)) return false;
  const Group& group = groups_[site.group];
  const AxisSet axes = group.space.axes_of(site.position);
  const bool only_checks = demands_[id].placements.empty();
  if ((group.is_for_tiles || epilogues_[id] == Epilogue::End) &&
      (!can_have_tiles(group) || !group.is_domain(axes) || traits_[id].reduced != Reduced::No))
    return false;
  // A scatter runs partly in order, which would hold back any other store.
  if (group.scatters() && !only_checks) return false;
  if (!has_level_for(id, group, axes) && !(only_checks && traits_[id].reduced == Reduced::No))
    return false;

  // A check that runs first lets a write happen in place.
  const auto is_check = [](const Sink& sink) { return !sink.placement; };
  const auto is_write = [&](const Placement& placement) { return is_rewritten(placement); };
  if (graph_[id].is<prim::Check>() && writes_arguments(group)) return false;
  if (std::ranges::any_of(demands_[id].placements, is_write) &&
      std::ranges::any_of(group.sinks, is_check))
    return false;

  std::vector<GroupId> readers = demands_[id].readers;
  for (const UseRef use : only_checks ? UseRefs() : demands_[id].uses) {
    if (use.group != site.group) {
      readers.push_back(use.group);
    } else if (!group.space.same(group.uses[use.use].position, site.position)) {
      return false;  // It would have to be computed twice.
    }
  }
  return !reaches(std::move(readers), site.group);
}

bool Partitioner::is_rewritten(const Placement& placement) const {
  return buffers_[placement.buffer].kind == Buffer::Kind::Rewritten;
}

bool Partitioner::writes_arguments(const Group& group) const {
  return std::ranges::any_of(group.sinks, [&](const Sink& sink) {
    return sink.placement && is_rewritten(*sink.placement);
  });
}

bool Partitioner::reaches(std::vector<GroupId> from, GroupId goal) const {
  Table<char> seen(groups_.count());
  while (!from.empty()) {
    const GroupId group = from.back();
    from.pop_back();
    if (group == goal) return true;
    if (std::exchange(seen[group], 1) != 0) continue;
    from.insert(from.end(), successors_[group].begin(), successors_[group].end());
  }
  return false;
}

}  // namespace spotweld::partitioning
