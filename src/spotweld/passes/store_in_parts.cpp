// Stores the nodes that are put together in memory: concatenations, running sums and scatters.
#include <algorithm>
#include <utility>

#include "spotweld/passes/operand_positions.h"
#include "spotweld/passes/partitioner.h"
#include "spotweld/passes/siblings.h"

namespace spotweld::partitioning {
namespace {

// Fewer elements in a row fill neither a vector nor a cache line.
constexpr int64_t kThinPiece = 16;

}  // namespace

/// Padding, and thin borders of any kind, are better written in one sweep, with masks.
bool Partitioner::is_stored_by_piece(NodeId id, const Placement& placement) const {
  const Node& node = graph_[id];
  const auto* concat = node.as<prim::Concat>();
  if (concat == nullptr) return false;
  const auto dim = static_cast<size_t>(concat->dim);
  // The kernel before a convolution then writes straight into its padded input.
  if (demands_[id].is_factor && (placement.strides[dim] >= kThinPiece || traits_[id].follows_tiles))
    return true;
  // The parts of complex numbers alternate, so a kernel for each would write every cache line
  // twice.
  if (node.sizes[dim] == 2 && placement.strides[dim] == 1 && !traits_[id].follows_tiles)
    return false;
  const auto is_constant = [&](NodeId piece) { return graph_[piece].is<prim::Constant>(); };
  const auto is_thin = [&](NodeId piece) {
    return graph_[piece].sizes[dim] * placement.strides[dim] < kThinPiece;
  };
  const auto& pieces = node.operands;
  const bool has_border =
      std::ranges::any_of(pieces, is_thin) && !std::ranges::all_of(pieces, is_thin);
  return pieces.size() > kMostPieces || (!has_border && std::ranges::none_of(pieces, is_constant));
}

/// The phases of a transposed convolution. Reading them through the reshape would take a division
/// and a choice for each element, while each product can store its own a step apart.
bool Partitioner::interleaves_products(NodeId id) const {
  const Node& node = graph_[id];
  if (!node.is<prim::Reshape>() || !traits_[id].follows_tiles) return false;
  const Node& phases = graph_[node.operands[0]];
  const auto* concat = phases.as<prim::Concat>();
  return concat != nullptr && phases.sizes[concat->dim] == std::ssize(phases.operands) &&
         concat->dim + 1 < std::ssize(phases.sizes);
}

bool Partitioner::store_interleaved(NodeId id) {
  const Node& node = graph_[id];
  const NodeId source = node.operands[0];
  Demand& whole = demands_[id];
  std::vector<Placement> apart;
  for (const Placement& placement : whole.placements) {
    const auto strides = reshaped_strides({node.sizes, placement.strides}, graph_[source].sizes);
    if (!strides || is_rewritten(placement)) return false;
    apart.push_back({placement.buffer, *strides, placement.offset});
  }
  load_in_users(whole);
  Demand& phases = demands_[source];
  phases.placements.insert(phases.placements.end(), apart.begin(), apart.end());
  phases.readers.insert(phases.readers.end(), whole.readers.begin(), whole.readers.end());
  return true;
}

void Partitioner::store_pieces(NodeId id) {
  const Node& node = graph_[id];
  Demand& whole = demands_[id];
  load_in_users(whole);
  const auto dim = static_cast<size_t>(node.as<prim::Concat>()->dim);
  // Layers share their constants. One kernel for all of their borders would keep them all alive.
  std::map<NodeId, Demand> borders;
  for (const NodeId piece : node.operands) {
    const bool is_border = whole.is_factor && graph_[piece].is<prim::Constant>();
    Demand& part = is_border ? borders[piece] : demands_[piece];
    part.is_factor |= whole.is_factor;
    part.readers.insert(part.readers.end(), whole.readers.begin(), whole.readers.end());
    for (Placement& placement : whole.placements) {
      part.placements.push_back(placement);
      placement.offset += graph_[piece].sizes[dim] * placement.strides[dim];
    }
  }
  for (const auto& [piece, border] : borders) {
    const GroupId fill = add_group(graph_[piece].sizes);
    const UseId use = groups_[fill].add_use(piece, groups_[fill].start());
    for (const Placement& placement : border.placements)
      groups_[fill].sinks.push_back({use, placement});
    successors_[fill] = border.readers;
  }
}

/// The sum joins a group that sweeps its operand row by row.
void Partitioner::store_running_sum(NodeId id) {
  Demand& demand = demands_[id];
  load_in_users(demand);
  const NodeId operand = graph_[id].operands[0];
  const auto part = [&](Position position, bool summed) {
    for (size_t d = 0; d < position.size(); ++d) {
      if (contains(graph_[id].as<prim::Reduce>()->dims, d) != summed) position[d] = Index();
    }
    return position;
  };
  const Site site = find_site(operand, [&](const Site& near) {
    const Group& group = groups_[near.group];
    const AxisSet rows = group.space.axes_of(part(near.position, true));
    const AxisSet columns = group.space.axes_of(part(near.position, false));
    return !group.scatters() && can_visit(operand, near) && (rows & columns) == 0 &&
           group.is_domain(rows | columns) && group.can_have_rows(rows) &&
           !reaches(demand.readers, near.group);
  });
  Group& group = groups_[site.group];
  group.has_running_sums = true;
  group.set_rows(group.space.axes_of(part(site.position, true)));
  const UseId term = request(site.group, operand, site.position, false);
  const UseId use = group.add_use(id, site.position);
  group.uses[use].operands = {term};
  for (const Placement& placement : demand.placements)
    group.sinks.push_back({use, placement, part(site.position, false)});
  for (const GroupId reader : demand.readers) successors_[site.group].push_back(reader);
}

/// Has a view's operand stored in its place, if the view only renames dimensions.
bool Partitioner::store_through(NodeId id) {
  Demand& view = demands_[id];
  Demand& source = demands_[graph_[id].operands[0]];
  const std::optional<DimNumbers> dims = renamed_dims(graph_, id);
  if (!dims) return false;
  for (const Placement& placement : view.placements) {
    Dims strides(graph_[graph_[id].operands[0]].rank());
    for (size_t k = 0; k < dims->size(); ++k) {
      if ((*dims)[k] >= 0) strides[(*dims)[k]] = placement.strides[k];
    }
    source.placements.push_back({placement.buffer, strides, placement.offset});
  }
  source.readers.insert(source.readers.end(), view.readers.begin(), view.readers.end());
  compute_in_users(id);
  return true;
}

/// One group fills the buffers, and the groups after it add to them.
void Partitioner::store_scatter_sum(NodeId id) {
  Demand& demand = demands_[id];
  load_in_users(demand);
  const Node& node = graph_[id];
  std::vector<Placement> totals = demand.placements;
  const std::optional<size_t> channel = sums_[id].channel;
  const bool is_packed = channel && totals[0].strides[*channel] != 1;
  if (is_packed) totals = {add_temporary(buffers_, node.dtype, node.sizes, strides_for(id))};

  const bool extends_base = updates_.extends_base[id] != 0;
  std::optional<GroupId> last;
  if (!extends_base) last = fill(sums_[id], totals);
  const GroupId first_change = groups_.count();
  for (std::vector<NodeId> rest = sums_[id].scatters; !rest.empty();) {
    const NodeId first = rest[0];
    const GroupId group = add_group(graph_[graph_[first].operands[0]].sizes);
    if (last) successors_[*last].push_back(group);
    last = group;
    std::erase_if(rest, [&](NodeId scatter) {
      const bool joins = scatter == first || (groups_[group].sinks.size() < kMostSinks &&
                                              can_scatter_together(graph_, first, scatter));
      if (joins) add_scatter(group, scatter, totals);
      return joins;
    });
  }
  for (const NodeId earlier : updates_.waits_for[id])
    demands_[earlier].readers.push_back(first_change);
  if (extends_base) {
    demands_[*sums_[id].base].placements = totals;
    demands_[*sums_[id].base].readers.push_back(first_change);
  }
  if (is_packed) {
    const GroupId copy = add_copy(id, totals[0], demand.placements);
    successors_[*last].push_back(copy);
    last = copy;
  }
  for (const GroupId reader : demand.readers) successors_[*last].push_back(reader);
}

/// The order of a temporary's dimensions.
Dims Partitioner::strides_for(NodeId id) const {
  Dims strides = traits_[id].strides;
  if (const std::optional<size_t> channel = sums_[id].channel) {
    for (int64_t& stride : strides) stride *= 2;
    strides[*channel] = 1;
  }
  return strides;
}

/// Gives no group if the sum's base already lies where the sum goes.
std::optional<GroupId> Partitioner::fill(const ScatterSum& sum, std::vector<Placement> placements) {
  const NodeId first = sum.base.value_or(sum.scatters[0]);
  std::erase_if(placements, [&](const Placement& placement) { return holds(placement, first); });
  if (graph_[first].is_arbitrary()) {
    for (const Placement& placement : std::exchange(placements, {}))
      buffers_[placement.buffer].has_untouched_parts = true;
  }
  if (placements.empty()) return std::nullopt;
  const GroupId id = add_group(graph_[first].sizes);
  Group& group = groups_[id];
  const UseId use =
      sum.base ? request(id, first, group.start(), false) : group.add_use(first, group.start());
  for (const Placement& placement : placements) group.sinks.push_back({use, placement});
  return id;
}

bool Partitioner::holds(const Placement& placement, NodeId id) const {
  const auto* input = graph_[id].as<prim::Input>();
  if (input == nullptr || !is_rewritten(placement)) return false;
  return Layout{graph_[id].sizes, input->strides}.has_strides(placement.strides) &&
         buffers_[placement.buffer].index == input->argument && placement.offset == input->offset;
}

void Partitioner::add_scatter(GroupId in, NodeId scatter,
                              const std::vector<Placement>& placements) {
  Group& group = groups_[in];
  const UseId use = group.add_use(scatter, group.start());
  if (const std::optional<prim::View> slice = replaced_slice(graph_, scatter)) {
    const NodeId values = graph_[scatter].operands[0];
    const UseId stored = request(in, values, group.start(), false);
    group.uses[use].operands = {stored};
    for (const auto& [buffer, strides, offset] : placements) {
      const Layout part = seen_through({{}, strides, offset}, *slice, graph_[values].sizes);
      group.sinks.push_back({use, Placement{buffer, part.strides, part.offset}});
    }
    return;
  }
  group.set_rows(group.space.axes_of(group.start()));
  const Position target =
      request_scattered(graph_, group, use, [&](NodeId operand, Position position) {
        return request(in, operand, std::move(position), false);
      });
  for (const Placement& placement : placements) group.sinks.push_back({use, placement, target});
}

}  // namespace spotweld::partitioning
