#include "spotweld/ops/loaded_graph.h"

#include "spotweld/ir/builder.h"
#include "spotweld/ir/parser.h"

namespace spotweld::ops {

LoadedGraph::LoadedGraph(std::string_view text)
    : graph_(parse_graph(text)), arguments_(graph_.argument_count()) {
  for (NodeId id = 0; id < graph_.size(); ++id) {
    const Node& node = graph_[id];
    if (const auto* input = node.as<prim::Input>())
      note_use(input->argument, node.dtype, {node.sizes, input->strides, input->offset});
  }
  for (const Result& result : graph_.results()) {
    const Node& node = graph_[result.node];
    if (result.argument != Result::kFresh)
      note_use(result.argument, node.dtype, {node.sizes, result.strides, result.offset});
  }
}

void LoadedGraph::note_use(int number, DType dtype, const Layout& layout) {
  Argument& argument = arguments_[number];
  if (!argument.is_used) argument = {true, false, dtype, layout};
  if (argument.dtype != dtype) {
    fail(ErrorKind::Unsupported, "the graph takes argument {} as both {} and {}", number,
         name_of(argument.dtype), name_of(dtype));
  }
  argument.is_flat |= layout != argument.layout || layout.offset != 0;
  if (element_count(layout.sizes) == 0) return;
  int64_t last = layout.offset;
  for (size_t d = 0; d < layout.sizes.size(); ++d)
    last += std::max<int64_t>(layout.strides[d], 0) * (layout.sizes[d] - 1);
  argument.span = std::max(argument.span, last + 1);
}

std::vector<TensorType> LoadedGraph::input_types() const {
  std::vector<TensorType> types;
  for (const Argument& argument : arguments_) {
    types.push_back({argument.dtype, Layout::contiguous(argument.is_flat ? Dims{argument.span}
                                                                         : argument.layout.sizes)});
  }
  return types;
}

std::vector<Value> LoadedGraph::splice(Graph& graph, std::span<const Tensor> inputs) const {
  const auto first_origin = static_cast<int>(graph.origins().size());
  for (const std::string& origin : graph_.origins()) graph.begin_origin(origin);

  std::vector<Value> copies;
  for (NodeId id = 0; id < graph_.size(); ++id) {
    Node node = graph_[id];
    if (node.origin >= 0) node.origin += first_origin;
    graph.resume_origin(node.origin);
    if (const auto* input = node.as<prim::Input>()) {
      const Value whole = inputs[input->argument].value();
      copies.push_back(arguments_[input->argument].is_flat
                           ? view(whole, node.sizes, {{input->offset}, {input->strides}})
                           : whole);
      continue;
    }
    for (NodeId& operand : node.operands) operand = copies[operand].id();
    copies.push_back(graph.add(std::move(node)));
  }

  std::vector<Value> outputs;
  for (const Result& result : graph_.results()) {
    const Value value = copies[result.node];
    if (result.argument == Result::kFresh) {
      outputs.push_back(value);
      continue;
    }
    const Tensor& input = inputs[result.argument];
    input.storage().write(arguments_[result.argument].is_flat
                              ? Layout{value.sizes(), result.strides, result.offset}
                              : input.layout(),
                          value);
  }
  return outputs;
}

}  // namespace spotweld::ops
