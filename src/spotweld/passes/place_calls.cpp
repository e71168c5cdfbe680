// Places the operands and results of opaque calls. A call is a group that nothing can join.
#include <algorithm>

#include "spotweld/passes/partitioner.h"

namespace spotweld::partitioning {

GroupId Partitioner::group_of_call(NodeId id) {
  const auto [known, is_new] = calls_.emplace(id, groups_.count());
  if (is_new) {
    groups_[add_group({})].call = PlacedCall{
        id, {}, decltype(PlacedCall::results)(graph_[id].as<prim::Call>()->results().size())};
  }
  return known->second;
}

Placement Partitioner::temporary_for(DType dtype, const Layout& layout) {
  const int64_t bytes = layout.span() * byte_size(dtype);
  return {buffers_.add({.kind = Buffer::Kind::Temporary, .bytes = bytes}), layout.strides};
}

/// Shares a place where the node is stored anyway. That cannot be an argument's memory, which
/// is written only after the last call.
Placement Partitioner::stored_as(NodeId id, const Layout& layout) {
  std::vector<Placement>& placements = demands_[id].placements;
  const auto known = std::ranges::find_if(placements, [&](const Placement& placement) {
    return !is_rewritten(placement) && layout.has_strides(placement.strides);
  });
  return known != placements.end()
             ? *known
             : placements.emplace_back(temporary_for(graph_[id].dtype, layout));
}

/// The call writes the result to one place, from which it is copied to any others.
void Partitioner::place_result(NodeId id) {
  Demand& demand = demands_[id];
  const GroupId call = group_of_call(graph_[id].operands[0]);
  const Placement home = stored_as(id, layout_of_result(graph_, id));
  groups_[call].call.value().results[graph_[id].as<prim::Project>()->index] = home;
  std::erase_if(demand.placements, [&](const Placement& other) {
    return other.buffer == home.buffer && other.offset == home.offset;
  });
  if (!demand.placements.empty()) {
    const GroupId copy = add_copy(id, home, demand.placements);
    successors_[copy] = demand.readers;
    demand.readers = {copy};
  }
  demand.placements = {home};
  load_in_users(demand);
  for (const GroupId reader : demand.readers) successors_[call].push_back(reader);
}

void Partitioner::place_call(NodeId id) {
  const prim::Call& call = *graph_[id].as<prim::Call>();
  const GroupId group = group_of_call(id);
  PlacedCall placed = groups_[group].call.value();
  const std::vector<TensorType> results = call.results();
  for (size_t i = 0; i < results.size(); ++i) {
    if (!placed.results[i]) placed.results[i] = temporary_for(results[i].dtype, results[i].layout);
  }
  auto updated = placed.results.begin() + std::ssize(call.outputs);
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const auto& [dtype, layout, is_written] = call.inputs[i];
    const NodeId operand = graph_[id].operands[i];
    const auto* input = graph_[operand].as<prim::Input>();
    Placement& place = placed.inputs.emplace_back();
    if (is_written) place = (updated++)->value();
    if (graph_[operand].count() == 0) {
      place = temporary_for(dtype, layout);
    } else if (is_written) {
      const GroupId copy = add_group(layout.sizes);
      const UseId use = request(copy, operand, groups_[copy].start(), false);
      groups_[copy].sinks.push_back({use, place});
      successors_[copy].push_back(group);
    } else if (input != nullptr && layout.has_strides(input->strides) &&
               updates_.must_store[operand] == 0) {
      place = {input->argument, input->strides, input->offset};
    } else {
      place = stored_as(operand, layout);
      demands_[operand].readers.push_back(group);
    }
    place.offset += layout.offset;
  }
  groups_[group].call = std::move(placed);
  for (const NodeId check : updates_.waits_for[id]) demands_[check].readers.push_back(group);
}

}  // namespace spotweld::partitioning
