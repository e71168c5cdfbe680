#include "spotweld/frontend/segments.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "spotweld/support/disjoint_sets.h"

namespace spotweld {
namespace {

/// Numbers the nodes so that any two whose results may share memory get the same number.
std::vector<int> alias_classes(std::span<const NodeFacts> nodes) {
  DisjointSets sets(static_cast<int>(nodes.size()));
  int first_input = -1;
  for (int node = 0; node < std::ssize(nodes); ++node) {
    for (const int alias : nodes[node].aliases) sets.join(node, alias);
    if (nodes[node].kind != NodeKind::Input) continue;
    if (first_input < 0) first_input = node;
    sets.join(node, first_input);
  }
  std::vector<int> classes(nodes.size());
  for (int node = 0; node < std::ssize(nodes); ++node) classes[node] = sets.root(node);
  return classes;
}

/// When memory is freed if every node runs in its place.
struct Allocations {
  std::vector<int> owner;     // By node: the node that allocated its result.
  std::vector<int> last_use;  // By owner.

  explicit Allocations(std::span<const NodeFacts> nodes)
      : owner(nodes.size()), last_use(nodes.size()) {
    for (int node = 0; node < std::ssize(nodes); ++node) {
      const NodeFacts& facts = nodes[node];
      owner[node] = facts.bytes == 0 && !facts.aliases.empty() ? owner[facts.aliases[0]] : node;
      last_use[node] = facts.kind == NodeKind::Input ? std::numeric_limits<int>::max() : node;
      for (const int input : facts.inputs) {
        last_use[owner[input]] = std::max(last_use[owner[input]], node);
      }
    }
  }
};

/// Waiting nodes that must run in one region. No group depends on another.
struct Group {
  std::set<int> nodes;
  std::set<int> reads;   // Alias classes.
  std::set<int> writes;  // Alias classes.
  std::set<int> holds;   // The owners of what it reads.
  bool computes = false;
  bool draws = false;
  std::pair<DeviceId, bool> kind;  // Its device, and whether it grows. A region has one kind.

  void absorb(Group other) {
    if (other.nodes.size() > nodes.size()) std::swap(*this, other);  // Keeps long chains linear.
    nodes.merge(other.nodes);
    reads.merge(other.reads);
    writes.merge(other.writes);
    holds.merge(other.holds);
    computes = computes || other.computes;
    draws = draws || other.draws;
  }
};

class RegionFormer {
 public:
  explicit RegionFormer(std::span<const NodeFacts> nodes)
      : nodes_(nodes), classes_(alias_classes(nodes)), allocations_(nodes) {}

  std::vector<Segment> run() && {
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      const NodeKind kind = nodes_[node].kind;
      if (kind == NodeKind::Compute || kind == NodeKind::View) {
        defer(node);
        continue;
      }
      emit(take([&](const Group& group) {
        return kind == NodeKind::Barrier || must_precede(group, node) ||
               (nodes_[node].bytes > 0 && wastes_memory(group, node));
      }));
      segments_.push_back({false, {node}});
    }
    emit(std::move(waiting_));
    return std::move(segments_);
  }

 private:
  bool must_precede(const Group& group, int node) const {
    const auto feeds = [&](int input) {
      return group.nodes.contains(input) || group.writes.contains(classes_[input]);
    };
    const auto is_read = [&](int written) { return group.reads.contains(classes_[written]); };
    const NodeFacts& facts = nodes_[node];
    return (facts.draws && group.draws) ||
           std::any_of(facts.inputs.begin(), facts.inputs.end(), feeds) ||
           std::any_of(facts.writes.begin(), facts.writes.end(), is_read);
  }

  /// Whether the dead inputs that a group holds outweigh the live results that it has put off.
  bool wastes_memory(const Group& group, int now) const {
    int64_t excess = 0;
    for (const int owner : group.holds) {
      const bool dead = allocations_.last_use[owner] < now;
      if (dead && !group.nodes.contains(owner)) excess += nodes_[owner].bytes;
    }
    for (const int node : group.nodes) {
      if (allocations_.last_use[node] >= now) excess -= nodes_[node].bytes;
    }
    return excess > 0;
  }

  template <typename Predicate>
  std::vector<Group> take(Predicate wanted) {
    const auto first = std::stable_partition(waiting_.begin(), waiting_.end(),
                                             [&](const Group& group) { return !wanted(group); });
    std::vector<Group> taken;
    std::move(first, waiting_.end(), std::back_inserter(taken));
    waiting_.erase(first, waiting_.end());
    return taken;
  }

  void defer(int node) {
    const NodeFacts& facts = nodes_[node];
    Group joined;
    joined.nodes = {node};
    joined.computes = facts.kind == NodeKind::Compute;
    joined.draws = facts.draws;
    joined.kind = {facts.device, facts.grows};
    for (const int input : facts.inputs) {
      joined.reads.insert(classes_[input]);
      joined.holds.insert(allocations_.owner[input]);
    }
    for (const int written : facts.writes) joined.writes.insert(classes_[written]);
    emit(take([&](const Group& group) {
      return group.kind != joined.kind && must_precede(group, node);
    }));
    for (Group& earlier : take([&](const Group& group) { return must_precede(group, node); })) {
      joined.absorb(std::move(earlier));
    }
    waiting_.push_back(std::move(joined));
  }

  /// Groups that are due together on one device share a region, where kernels that read the same
  /// tensor can fuse.
  void emit(std::vector<Group> groups) {
    std::map<std::pair<DeviceId, bool>, Group> regions;
    Group views;
    for (Group& group : groups) {
      Group& destination = group.computes ? regions[group.kind] : views;
      destination.absorb(std::move(group));
    }
    for (const auto& [kind, region] : regions)
      segments_.push_back({true, {region.nodes.begin(), region.nodes.end()}});
    if (!views.nodes.empty())
      segments_.push_back({false, {views.nodes.begin(), views.nodes.end()}});
  }

  std::span<const NodeFacts> nodes_;
  std::vector<int> classes_;
  Allocations allocations_;
  std::vector<Group> waiting_;
  std::vector<Segment> segments_;
};

bool is_one_primitive(std::span<const NodeFacts> nodes) {
  int primitives = 0;
  for (const NodeFacts& facts : nodes) {
    if (facts.kind == NodeKind::Compute) {
      primitives += std::max(facts.primitives, 1);
    } else if (facts.kind != NodeKind::Input && facts.bytes > 0) {
      return false;
    }
  }
  return primitives == 1;
}

}  // namespace

std::vector<Segment> form_segments(std::span<const NodeFacts> nodes, bool single_ops) {
  if (single_ops || !is_one_primitive(nodes)) return RegionFormer(nodes).run();
  Segment everything{false, std::vector<int>(nodes.size())};
  std::iota(everything.nodes.begin(), everything.nodes.end(), 0);
  return {everything};
}

std::vector<int> last_changes(std::span<const NodeFacts> nodes) {
  const std::vector<int> classes = alias_classes(nodes);
  std::vector<int> by_class(nodes.size(), -1);
  const auto change = [&](int node, int when) {
    by_class[classes[node]] = std::max(by_class[classes[node]], when);
  };
  const auto end = static_cast<int>(nodes.size());
  for (int node = 0; node < end; ++node) {
    for (const int written : nodes[node].writes) change(written, node);
    if (nodes[node].kind != NodeKind::Input && nodes[node].kind != NodeKind::Barrier) continue;
    change(node, end);
    for (const int input : nodes[node].inputs) change(input, end);
  }
  std::vector<int> by_node(nodes.size());
  for (int node = 0; node < end; ++node) by_node[node] = by_class[classes[node]];
  return by_node;
}

}  // namespace spotweld
