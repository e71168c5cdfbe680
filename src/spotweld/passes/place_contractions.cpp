// Places contractions and attention. Each anchors a kernel: the rest of its group is its epilogue.
#include <bit>
#include <cmath>

#include "spotweld/ir/contraction.h"
#include "spotweld/passes/partitioner.h"

namespace spotweld::partitioning {
namespace {

constexpr int kMostContractions = 3;
constexpr int kMostPackedNodes = 24;
/// Fewer channels are not worth being contiguous.
constexpr int64_t kFewChannels = 8;

Position through(const prim::View& map, const Position& loops) {
  Position position(map.starts.begin(), map.starts.end());
  for (size_t d = 0; d < position.size(); ++d) {
    for (size_t k = 0; k < loops.size(); ++k) {
      if (map.steps[d][k] != 0) position[d].add(loops[k], map.steps[d][k]);
    }
  }
  return position;
}

/// Whether each index is a sum of axes that no other has, and stays within its dimension.
bool is_plain(const IndexSpace& space, const Position& position, const Dims& sizes) {
  AxisSet seen = 0;
  for (size_t d = 0; d < sizes.size(); ++d) {
    const Index index = space.normalize(position[d]);
    for (const Index::Term& term : index.terms()) {
      const IndexSpace::Atom& atom = space.atom(term.atom);
      if (atom.kind != IndexSpace::Atom::Kind::Axis || (seen & atom.axes) != 0) return false;
      seen |= atom.axes;
    }
    if (!space.range_of(index).within(sizes[d])) return false;
  }
  return true;
}

Index address_of(const Group& group, const Sink& sink) {
  const Position& position = group.uses[sink.use].position;
  Index address;
  for (size_t d = 0; d < position.size(); ++d) address.add(position[d], sink.placement->strides[d]);
  return group.space.normalize(address);
}

/// The axis along which an address takes this step, or none.
AxisSet axis_with_step(const Group& group, const Index& address, int64_t step) {
  const auto term = std::ranges::find(address.terms(), step, &Index::Term::coefficient);
  return term == address.terms().end() ? 0 : group.space.atom(term->atom).axes;
}

AxisSet contiguous_axis(const Group& group, const Sink& sink) {
  return axis_with_step(group, address_of(group, sink), 1);
}

/// How many elements of a node a sink stores one after another, from its dimension `dim` outwards.
int64_t run_of(const Group& group, const Sink& sink, const Position& position, size_t dim) {
  const Index address = address_of(group, sink);
  int64_t run = 1;
  for (size_t d = dim + 1; d-- > 0;) {
    const AxisSet axis = axis_with_step(group, address, run);
    const AxisSet own = group.space.axes_of({position[d]});
    if (is_subset(axis, own)) run *= static_cast<int64_t>(group.space.volume(axis));
    if (own != 0 && own != axis) break;  // The rest of this dimension lies elsewhere.
  }
  return run;
}

/// The operand's dimension that takes one step with each of a loop's.
std::optional<size_t> dim_along(const prim::View& map, size_t loop) {
  const auto found =
      std::ranges::find(map.steps, 1, [&](const Dims& steps) { return steps[loop]; });
  return found == map.steps.end() ? std::nullopt : std::optional<size_t>(found - map.steps.begin());
}

/// The channels of a convolution's input: the longest summed loop that has a dimension to itself.
std::optional<size_t> channel_dim(const Node& node, const prim::View& map) {
  const Dims loops = loops_of(node);
  std::optional<size_t> channels;
  int64_t most = kFewChannels - 1;
  for (size_t k = node.rank(); k < loops.size(); ++k) {
    const std::optional<size_t> dim = dim_along(map, k);
    if (!dim || loops[k] <= most) continue;
    const Dims& steps = map.steps[*dim];
    const auto is_window = [&](int64_t step) { return step != 0 && std::abs(step) < loops[k]; };
    if (std::ranges::count_if(steps, is_window) > 1) continue;
    channels = dim;
    most = loops[k];
  }
  return channels;
}

/// Whether an operand is contiguous along a summed loop, in runs that do not overlap.
bool runs_along_terms(const Node& node, const prim::View& map, const Dims& strides) {
  const Dims loops = loops_of(node);
  const Dims seen = seen_through({{}, strides}, map, loops).strides;
  const auto unit = std::find(seen.begin() + node.rank(), seen.end(), 1);
  if (unit == seen.end()) return false;
  const int64_t run = loops[unit - seen.begin()];
  return std::ranges::count_if(
             seen, [&](int64_t stride) { return stride != 0 && std::abs(stride) < run; }) == 1;
}

bool widens(const Graph& graph, const Node& node, std::initializer_list<DType> from) {
  return node.primitive == Primitive(prim::Map{Fn::Cast}) && node.dtype == DType::F32 &&
         std::ranges::count(from, graph[node.operands[0]].dtype) > 0;
}

}  // namespace

void Partitioner::place_contraction(NodeId id) {
  const Node& node = graph_[id];
  Demand& demand = demands_[id];
  if (demand.placements.empty() && is_best_inlined(id)) {
    const UseRefs uses = demand.uses;
    if (std::ranges::all_of(uses, [&](UseRef use) { return tiling_at(id, use).has_value(); })) {
      for (const UseRef use : uses) tile(id, use, tiling_at(id, use).value_or(Tiling{}));
      return;
    }
  }

  const Tiling best = best_tiling(graph_, node, traits_, limits_);
  const auto tiling_for = [&](const Placement& placement) -> std::optional<Tiling> {
    for (size_t d = 0; d < node.rank(); ++d) {
      if (placement.strides[d] != 1 || node.sizes[d] == 1) continue;
      int64_t run = 1;
      for (size_t k = d + 1; k-- > 0;) run *= placement.strides[k] == run ? node.sizes[k] : 1;
      const Tiling tiling = tiling_along(graph_, node, traits_, limits_, d, run);
      if (is_worth_keeping(tiling, best, node)) return tiling;
    }
    return std::nullopt;
  };
  if (demand.placements.empty() || !tiling_for(demand.placements[0])) {
    demand.placements.insert(demand.placements.begin(),
                             add_temporary(buffers_, node.dtype, node.sizes, traits_[id].strides));
  }
  const Tiling tiling = tiling_for(demand.placements[0]).value_or(best);
  // The others get a copy.
  const auto others = std::ranges::stable_partition(
      demand.placements, [&](const Placement& each) { return each.strides[tiling.dim] == 1; });
  if (!others.empty()) {
    const GroupId copy = add_copy(id, demand.placements[0], others);
    successors_[copy] = demand.readers;
    demand.readers.push_back(copy);
    demand.placements.erase(others.begin(), others.end());
  }
  load_in_users(demand);
  const GroupId group = add_group(node.sizes);
  successors_[group] = demand.readers;
  tile(id, add_sinks(id, {group, groups_[group].start()}), tiling);
}

bool Partitioner::can_have_tiles(const Group& group) const {
  const auto is_whole_store = [&](const Sink& sink) {
    return sink.placement && !sink.target &&
           group.is_domain(group.space.axes_of(group.uses[sink.use].position));
  };
  const auto is_obstacle = [&](const Use& use) {
    const Node& node = graph_[use.node];
    return !use.operands.empty() &&
           (node.reduces() || node.primitive == Primitive(prim::Map{Fn::Random}));
  };
  return !group.call && std::ranges::all_of(group.sinks, is_whole_store) &&
         std::ranges::none_of(group.uses, is_obstacle);
}

bool Partitioner::can_run_on_tiles(NodeId id, UseRef use) const {
  const Node& node = graph_[id];
  if (node.reduces() || traits_[id].reduced != Reduced::No ||
      node.primitive == Primitive(prim::Map{Fn::Random}))
    return false;
  const Group& group = groups_[use.group];
  if (!node.is<prim::Reshape>() || !group.tiles) return true;
  // It must not split the axes along which vectors run.
  const Position& position = group.uses[use.use].position;
  const Dims& source = graph_[node.operands[0]].sizes;
  const bool keeps_last = !source.empty() && node.rank() > 0 && source.back() == node.sizes.back();
  const AxisSet moved =
      group.space.axes_of({position.begin(), position.end() - (keeps_last ? 1 : 0)});
  return (moved & (group.tiles->lanes | group.tiles->keys)) == 0;
}

/// Whether one group that can have tiles is the node's only user, and needs no element twice.
bool Partitioner::are_tiled_once(NodeId id) const {
  const UseRefs& uses = demands_[id].uses;
  const Group& group = groups_[uses[0].group];
  const AxisSet keys = group.tiles ? group.tiles->keys : 0;
  const AxisSet domain = group.space.axes_of(group.start());
  const AxisSet wanted = keys == 0 ? domain : (domain & ~group.tiles->lanes) | keys;
  const auto suits = [&](UseRef use) {
    return use.group == uses[0].group && axes_of(use) == wanted &&
           is_plain(group.space, group.uses[use.use].position, graph_[id].sizes);
  };
  return (group.tiles ? group.tiles->count : 0) + std::ssize(uses) <= kMostContractions &&
         std::ranges::all_of(uses, suits) && group.operations <= kMostOperations / 2 &&
         group.space.axis_count() <= kMostAxes / 2 && can_have_tiles(group) &&
         group.space.volume(wanted) * static_cast<double>(uses.size()) <=
             static_cast<double>(graph_[id].count());
}

std::optional<Tiling> Partitioner::tiling_at(NodeId id, UseRef use) const {
  const Node& node = graph_[id];
  const Group& group = groups_[use.group];
  const IndexSpace& space = group.space;
  const AxisSet keys = group.tiles ? group.tiles->keys : 0;
  const AxisSet lanes = keys != 0 ? keys : contiguous_axis(group, group.sinks[0]);
  const auto is_contiguous = [&](const Sink& sink) {
    return contiguous_axis(group, sink) == lanes;
  };
  if (lanes == 0 || (keys == 0 && !std::ranges::all_of(group.sinks, is_contiguous)) ||
      (group.tiles && group.tiles->dtype != node.dtype) ||
      (node.is<prim::Attention>() && (group.tiles || demands_[id].uses.size() > 1)))
    return std::nullopt;

  const Position& position = group.uses[use.use].position;
  const auto along = std::ranges::find(position, 1, [&](const Index& index) {
    return space.normalize(index).coefficient_of(space.atom_of(std::countr_zero(lanes)));
  });
  if (along == position.end()) return std::nullopt;
  const auto dim = static_cast<size_t>(along - position.begin());
  const Tiling tiling =
      tiling_along(graph_, node, traits_, limits_, dim,
                   keys != 0 ? node.sizes[dim] : run_of(group, group.sinks[0], position, dim));
  const auto& maps = node.product()->maps;
  if (keys != 0) {
    const bool both_move = contains(moving_loops(maps.at(1 - tiling.packed), node.sizes), dim);
    return both_move ? std::nullopt : std::optional(tiling);
  }
  if (group.tiles &&
      group.tiles->columns != space.axes_of(through(maps.at(tiling.packed), position)))
    return std::nullopt;
  return is_worth_keeping(tiling, best_tiling(graph_, node, traits_, limits_), node)
             ? std::optional(tiling)
             : std::nullopt;
}

void Partitioner::tile(NodeId id, UseRef use, const Tiling& tiling) {
  const Node& node = graph_[id];
  const prim::Contract& product = *node.product();
  Group& group = groups_[use.group];
  Position loops = group.uses[use.use].position;
  const AxisSet kept = group.space.axes_of(loops);
  for (const int64_t size : product.summed) loops.push_back(group.space.add_axis(size));
  const AxisSet summed = group.space.axes_of(loops) & ~kept;
  const prim::View& row_map = product.maps.at(1 - tiling.packed);
  const prim::View& column_map = product.maps.at(tiling.packed);
  const Site rows{use.group, through(row_map, loops)};
  const Site columns{use.group, through(column_map, loops)};
  group.is_for_tiles = true;
  if (!group.tiles) {
    group.tiles = Tiles{node.dtype, contiguous_axis(group, group.sinks[0]),
                        group.space.axes_of(columns.position) & kept,
                        node.is<prim::Attention>() ? summed : 0};
  }
  ++group.tiles->count;
  group.add_level(group.space.axes_of(columns.position));

  if (node.is<prim::Quantized>()) {
    const UseId row_use = load_blocks(node.operands[0], rows);
    const UseId column_use = load_blocks(node.operands[1], columns);
    group.uses[use.use].operands = {row_use, column_use};
    group.uses[use.use].reduced_over = summed;
    return;
  }
  const auto narrow = [&](NodeId factor, const Site& site, const auto& load) {
    const UseId cast = group.add_use(factor, site.position);
    const UseId source = load(graph_[factor].operands[0]);
    group.uses[cast].operands = {source};
    return cast;
  };
  const NodeId packed = node.operands[tiling.packed];
  const auto load_columns = [&](NodeId factor) {
    const bool is_padded = graph_[factor].is<prim::Concat>();
    return load_factor(factor, columns,
                       is_padded ? dim_along(column_map, tiling.dim) : std::nullopt, false);
  };
  int budget = kMostPackedNodes;
  const UseId column_use = is_made_while_packing(packed, budget)
                               ? request(use.group, packed, columns.position, false)
                           : widens(graph_, graph_[packed], {DType::F16, DType::BF16}) &&
                                   updates_.must_store[packed] == 0
                               ? narrow(packed, columns, load_columns)
                               : load_columns(packed);

  const NodeId other = node.operands[1 - tiling.packed];
  const bool both_move = contains(moving_loops(row_map, node.sizes), tiling.dim);
  std::optional<size_t> inner = both_move                   ? dim_along(row_map, tiling.dim)
                                : product.summed.size() > 1 ? channel_dim(node, row_map)
                                                            : std::nullopt;
  bool stays_narrow =
      widens(graph_, graph_[other], {DType::BF16}) && updates_.must_store[other] == 0;
  bool is_required = both_move;
  if (stays_narrow && !both_move) {
    // The two terms of a pair must be neighbours.
    stays_narrow = limits_.pairs_bfloats && widens(graph_, graph_[packed], {DType::BF16});
    const bool has_neighbours = runs_along_terms(node, row_map, traits_[other].strides);
    if (product.summed.size() == 1) inner = dim_along(row_map, node.rank());
    is_required = stays_narrow && inner && !has_neighbours;
    stays_narrow &= is_required || has_neighbours;
  }
  const auto load_rows = [&](NodeId factor) {
    return load_factor(factor, rows, inner, is_required);
  };
  UseId row_use = kNoUse;
  if (node.is<prim::Attention>()) {
    group.add_level(group.space.axes_of(rows.position));
    row_use = request(use.group, other, rows.position, false);
  } else {
    row_use = stays_narrow ? narrow(other, rows, load_rows) : load_rows(other);
  }
  group.uses[use.use].operands = {row_use, column_use};
  group.uses[use.use].reduced_over = summed;
}

/// A short elementwise function of arguments, such as a cast or a scale of a weight.
bool Partitioner::is_made_while_packing(NodeId id, int& budget) const {
  const Node& node = graph_[id];
  if (--budget < 0) return false;
  if (!node.is<prim::Map>() && !node.is<prim::View>()) return node.operands.empty();
  return std::ranges::all_of(
      node.operands, [&](NodeId operand) { return is_made_while_packing(operand, budget); });
}

UseId Partitioner::load_factor(NodeId id, const Site& site, std::optional<size_t> inner,
                               bool is_required) {
  const UseId use = groups_[site.group].add_use(id, site.position);
  load({site.group, use}, memory_of(id, site.group, inner, is_required));
  return use;
}

/// The kernel counts on the layout of an operand of prim::Quantized.
UseId Partitioner::load_blocks(NodeId id, const Site& site) {
  const Layout layout = Layout::contiguous(graph_[id].sizes);
  const UseId use = groups_[site.group].add_use(id, site.position);
  const auto* input = graph_[id].as<prim::Input>();
  if (input != nullptr && layout.has_strides(input->strides)) {
    load({site.group, use}, {input->argument, layout.strides, input->offset});
  } else {
    load({site.group, use}, stored_as(id, layout));
    demands_[id].readers.push_back(site.group);
  }
  return use;
}

/// Has a value in memory before `reader` runs. If that takes a new temporary, or if it
/// `is_required`, the dimension `inner` is contiguous.
Placement Partitioner::memory_of(NodeId id, GroupId reader, std::optional<size_t> inner,
                                 bool is_required) {
  const Node& node = graph_[id];
  const auto suits = [&](const Dims& strides) { return !inner || strides[*inner] == 1; };
  Demand& demand = demands_[id];
  if (updates_.must_store[id] == 0) {
    const auto* input = node.as<prim::Input>();
    if (input != nullptr && (!is_required || suits(input->strides)))
      return {input->argument, input->strides, input->offset};
    if (const auto* view = node.as<prim::View>(); view != nullptr && !is_required) {
      const Placement source = memory_of(node.operands[0], reader, std::nullopt, false);
      const Layout seen = seen_through({{}, source.strides, source.offset}, *view, node.sizes);
      return {source.buffer, seen.strides, seen.offset};
    }
    if (node.is<prim::Reshape>()) {
      const NodeId source = node.operands[0];
      const Dims& sizes = graph_[source].sizes;
      for (const Dims& strides :
           {dense_strides_like(sizes, traits_[source].strides), contiguous_strides(sizes)}) {
        const std::optional<Dims> reshaped = reshaped_strides({sizes, strides}, node.sizes);
        if (!reshaped || !suits(*reshaped)) continue;
        const Placement home = stored_as(source, {sizes, strides});
        demands_[source].readers.push_back(reader);
        return {home.buffer, *reshaped, home.offset};
      }
    }
  }
  demand.readers.push_back(reader);
  demand.is_factor = true;
  const auto known = std::ranges::find_if(demand.placements, [&](const Placement& each) {
    return !is_required || suits(each.strides);
  });
  if (known != demand.placements.end()) return *known;
  Dims like = strides_for(id);
  if (inner) {
    for (int64_t& stride : like) stride *= 2;
    like[*inner] = 1;
  }
  return demand.placements.emplace_back(add_temporary(buffers_, node.dtype, node.sizes, like));
}

}  // namespace spotweld::partitioning
