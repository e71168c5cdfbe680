#include "spotweld/ir/printer.h"

#include "spotweld/ir/literal.h"
#include "spotweld/support/table.h"

namespace spotweld {
namespace {

std::string spelled(const prim::View& view) {
  std::string steps;
  for (const Dims& row : view.steps) steps += (steps.empty() ? "" : ", ") + to_string(row);
  return fmt::format("<starts={}, steps=[{}]>", to_string(view.starts), steps);
}

struct PrimitiveName {
  std::string operator()(const prim::Input& input) const {
    return fmt::format("input<{}, strides={}, offset={}>", input.argument, to_string(input.strides),
                       input.offset);
  }
  std::string operator()(const prim::Constant& constant) const {
    return constant.is_arbitrary ? "arbitrary"
                                 : fmt::format("constant<{}>", to_literal(constant.value));
  }
  std::string operator()(const prim::Iota& /*iota*/) const { return "iota"; }
  std::string operator()(const prim::Map& map) const { return std::string(info(map.fn).name); }
  std::string operator()(const prim::Reduce& reduce) const {
    Dims dims;
    for (size_t d = 0; d < 64; ++d) {
      if (contains(reduce.dims, d)) dims.push_back(static_cast<int64_t>(d));
    }
    return fmt::format("reduce<{}, dims={}>", info(reduce.combine).name, to_string(dims));
  }
  std::string operator()(const prim::View& view) const { return "view" + spelled(view); }
  std::string operator()(const prim::Contract& contract) const {
    return fmt::format("contract<summed={}, left={}, right={}>", to_string(contract.summed),
                       spelled(contract.maps[0]), spelled(contract.maps[1]));
  }
  std::string operator()(const prim::Attention& attention) const {
    return fmt::format("attention<{}, causal_dim={}>", (*this)(attention.product),
                       attention.causal_dim);
  }
  std::string operator()(const prim::Quantized& quantized) const {
    return fmt::format("quantized<{}, bits={}>", (*this)(quantized.product), quantized.bits);
  }
  std::string operator()(const prim::Reshape& /*reshape*/) const { return "reshape"; }
  std::string operator()(const prim::Concat& concat) const {
    return fmt::format("concat<dim={}>", concat.dim);
  }
  std::string operator()(const prim::Gather& /*gather*/) const { return "gather"; }
  std::string operator()(const prim::Scatter& /*scatter*/) const { return "scatter"; }
  std::string operator()(const prim::Update& update) const {
    return update.combine ? fmt::format("update<{}>", info(*update.combine).name) : "update";
  }
  std::string operator()(const prim::Scan& scan) const {
    return fmt::format("scan<{}, dim={}, reversed={}>", info(scan.combine).name, scan.dim,
                       scan.is_reversed);
  }
  std::string operator()(const prim::Sort& sort) const {
    return fmt::format("sort<stable={}>", sort.is_stable);
  }
  std::string operator()(const prim::SegmentReduce& reduce) const {
    return fmt::format("segment_reduce<{}>", info(reduce.combine).name);
  }
  std::string operator()(const prim::SegmentIds& /*ids*/) const { return "segment_ids"; }
  std::string operator()(const prim::CountingSort& /*sort*/) const { return "counting_sort"; }
  std::string operator()(const prim::Loop& loop) const {
    return fmt::format("loop<stepped={}, reversed={}, parts={}, body={}>", loop.stepped,
                       loop.is_reversed, loop.parts, text::quoted(to_text(*loop.body)));
  }
  std::string operator()(const prim::Check& check) const {
    return fmt::format("check<{}, before={}, after={}>",
                       kErrorKindNames.at(static_cast<size_t>(check.kind)),
                       text::quoted(check.before), text::quoted(check.after));
  }
  std::string operator()(const prim::Call& call) const {
    return fmt::format("call<{}>", call.callee);
  }
  std::string operator()(const prim::Project& project) const {
    return fmt::format("project<{}>", project.index);
  }
  std::string operator()(const prim::Custom& /*custom*/) const { return "custom"; }
  std::string operator()(const prim::Distinct& /*distinct*/) const { return "distinct"; }
};

Graph without_markers(const Graph& graph) {
  Graph plain = graph.empty_copy();
  Table<NodeId> copy_of;
  for (NodeId id = 0; id < graph.size(); ++id) {
    Node node = graph[id];
    for (NodeId& operand : node.operands) operand = copy_of[operand];
    copy_of.add(node.is_marker() ? node.operands[0] : plain.add(node).id());
  }
  for (Result result : graph.results()) {
    result.node = copy_of[result.node];
    plain.add_result(std::move(result));
  }
  return plain;
}

}  // namespace

std::string type_of(const Node& node) {
  return fmt::format("{}{}", name_of(node.dtype), to_string(node.sizes));
}

std::string to_string(const Node& node) {
  std::string operands;
  for (const NodeId id : node.operands) {
    operands += fmt::format("{}%{}", operands.empty() ? "" : ", ", id);
  }
  return fmt::format("{} {}({})", type_of(node), std::visit(PrimitiveName{}, node.primitive),
                     operands);
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const int origin = graph[id].origin;
    text += fmt::format("%{} = {}", id, to_string(graph[id]));
    text += origin < 0 ? "\n" : fmt::format(" from @{}\n", origin);
  }
  for (const Result& result : graph.results()) {
    const std::string strides = to_string(result.strides);
    text += result.argument == Result::kFresh
                ? fmt::format("output<strides={}>(%{})\n", strides, result.node)
                : fmt::format("write<{}, strides={}, offset={}>(%{})\n", result.argument, strides,
                              result.offset, result.node);
  }
  return text;
}

std::string to_text(const Graph& graph) {
  std::string text =
      fmt::format("spotweld graph {}\narguments {}\n", kTextVersion, graph.argument_count());
  for (size_t i = 0; i < graph.origins().size(); ++i)
    text += fmt::format("@{} = {}\n", i, text::quoted(graph.origins()[i]));
  return text + to_string(without_markers(graph)) + "end\n";
}

}  // namespace spotweld
