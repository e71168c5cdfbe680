// The state of `partition`, which the files that make its decisions share.
#pragma once
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "spotweld/passes/partition.h"
#include "spotweld/passes/running_sums.h"
#include "spotweld/passes/scatter_sums.h"
#include "spotweld/passes/tiling.h"
#include "spotweld/passes/traits.h"
#include "spotweld/passes/updates.h"

namespace spotweld::partitioning {

// Launching a kernel, in additions.
constexpr double kLaunchCost = 4096;
// These bound a kernel's size, and so the time to compile it.
constexpr size_t kMostSinks = 16;
constexpr int kMostOperations = 500;
constexpr int kMostAxes = 40;
// A Concat inside a kernel computes every piece for every element.
constexpr size_t kMostPieces = 4;

using GroupId = int;

struct UseRef {
  GroupId group;
  UseId use;
};

using UseRefs = SmallVector<UseRef, 2>;

/// A group, and the position at which it would compute a node.
struct Site {
  GroupId group;
  Position position;
};

/// What is asked of a node by the nodes already placed.
struct Demand {
  UseRefs uses;
  std::vector<Placement> placements;
  /// Other groups that run after it is stored: they load it as part of a Concat, update it, or
  /// overwrite what it is computed from.
  std::vector<GroupId> readers;
  int unplaced_users = 0;
  bool is_factor = false;  ///< A contraction reads it, or a Concat that it is part of.
};

class Partitioner {
 public:
  Partitioner(const Graph& graph, Table<Buffer>& buffers, const Limits& limits,
              const Options& options, Nesting nesting)
      : graph_(graph),
        buffers_(buffers),
        limits_(limits),
        options_(options),
        nesting_(nesting),
        traits_(find_traits(graph, limits, nesting)),
        sums_(find_scatter_sums(graph)),
        updates_(order_updates(graph, sums_)),
        is_running_sum_(find_running_sums(graph, traits_, limits)),
        epilogues_(find_epilogues(graph)),
        demands_(graph.size()) {}

  std::vector<Group> run(const std::vector<Root>& roots);

 private:
  // partition.cpp: whether a node is computed in its users, or stored.
  void place(NodeId id);
  void place_check(NodeId id);
  bool is_best_inlined(NodeId id) const;
  bool is_small_beside_users(NodeId id) const;
  bool has_level_for(NodeId id, const Group& group, AxisSet axes) const;
  bool is_read_in_a_pass(NodeId id, const Group& group) const;
  bool stands_alone(NodeId id) const { return nesting_ == Nesting::Stored && graph_[id].reduces(); }
  GroupId add_group(const Dims& sizes);
  UseRef add_sinks(NodeId id, const Site& site);
  GroupId add_copy(NodeId id, const Placement& from, std::span<const Placement> to);
  void load_in_users(Demand& demand);
  void compute_in_users(NodeId id);
  void compute(UseRef use);
  bool rereads_strided_rows(NodeId id) const;
  void load(UseRef use, const Placement& placement);
  UseId request(GroupId in, NodeId id, Position position, bool is_broadcast);
  AxisSet axes_of(UseRef use) const;
  std::vector<Group> in_running_order();

  // store_sites.cpp: which group stores it.
  Site find_site(NodeId id, const std::function<bool(const Site&)>& suits);
  Site site_to_store(NodeId id);
  bool is_small_fill(NodeId id) const;
  bool can_visit(NodeId id, const Site& site) const;
  bool can_store(NodeId id, const Site& site) const;
  bool is_rewritten(const Placement& placement) const;
  bool writes_arguments(const Group& group) const;
  bool reaches(std::vector<GroupId> from, GroupId goal) const;

  // store_in_parts.cpp: the nodes that no single store can write.
  bool is_stored_by_piece(NodeId id, const Placement& placement) const;
  void store_pieces(NodeId id);
  void store_running_sum(NodeId id);
  bool store_through(NodeId id);
  bool interleaves_products(NodeId id) const;
  bool store_interleaved(NodeId id);
  void store_scatter_sum(NodeId id);
  Dims strides_for(NodeId id) const;
  std::optional<GroupId> fill(const ScatterSum& sum, std::vector<Placement> placements);
  bool holds(const Placement& placement, NodeId id) const;
  void add_scatter(GroupId in, NodeId scatter, const std::vector<Placement>& placements);

  // place_contractions.cpp: the kernels that contractions anchor, and their factors.
  void place_contraction(NodeId id);
  bool can_have_tiles(const Group& group) const;
  bool can_run_on_tiles(NodeId id, UseRef use) const;
  bool are_tiled_once(NodeId id) const;
  std::optional<Tiling> tiling_at(NodeId id, UseRef use) const;
  void tile(NodeId id, UseRef use, const Tiling& tiling);
  bool is_made_while_packing(NodeId id, int& budget) const;
  UseId load_factor(NodeId id, const Site& site, std::optional<size_t> inner, bool is_required);
  UseId load_blocks(NodeId id, const Site& site);
  Placement memory_of(NodeId id, GroupId reader, std::optional<size_t> inner, bool is_required);

  // place_calls.cpp: the operands and results of opaque calls.
  void place_result(NodeId id);
  void place_call(NodeId id);
  GroupId group_of_call(NodeId id);
  Placement stored_as(NodeId id, const Layout& layout);
  Placement temporary_for(DType dtype, const Layout& layout);

  const Graph& graph_;
  Table<Buffer>& buffers_;
  const Limits& limits_;
  const Options& options_;
  Nesting nesting_;
  Table<Traits> traits_;
  Table<ScatterSum> sums_;
  UpdateOrder updates_;
  std::vector<bool> is_running_sum_;
  Table<Epilogue> epilogues_;
  Table<Demand> demands_;
  Table<Group> groups_;
  std::map<NodeId, GroupId> calls_;
  Table<std::vector<GroupId>> successors_;  // The groups that load what each one stores.
  Table<Dims> first_sizes_;                 // By group: those of the node that it began with.
};

}  // namespace spotweld::partitioning
