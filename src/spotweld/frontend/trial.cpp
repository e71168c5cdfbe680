#include "spotweld/frontend/trial.h"

namespace spotweld {
namespace {

bool does_arithmetic(const Node& node) {
  return !node.is<prim::Input>() && !node.is<prim::Constant>() && !node.is<prim::View>() &&
         !node.is<prim::Reshape>();
}

}  // namespace

Trial run_trial(const Program& program, std::span<const ArgumentSpec> arguments,
                Circumstances* circumstances) {
  const Decomposed decomposed = decompose(program, arguments, {}, {}, circumstances);
  const Graph& graph = decomposed.graph;

  std::vector<std::pair<DType, Layout>> outputs;
  for (const Result& result : graph.results()) {
    const Node& node = graph[result.node];
    if (result.argument != Result::kFresh) continue;
    outputs.emplace_back(node.dtype, Layout{node.sizes, result.strides});
  }
  const auto base_of = [&](const Returned& returned) {
    if (returned.from == Returned::From::Output) return outputs[returned.index];
    const auto& tensor = std::get<TensorSpec>(arguments[returned.index]);
    return std::pair(tensor.dtype, tensor.layout);
  };

  Trial trial;
  for (const Returned& named : decomposed.returned) {
    const bool is_repeated = named.from == Returned::From::Result;
    const Returned& returned =
        trial.returned.emplace_back(is_repeated ? decomposed.returned[named.index] : named);
    const auto [dtype, whole] = base_of(returned);
    const Layout& layout = returned.view ? *returned.view : whole;
    trial.results.emplace_back(dtype, layout.sizes);
    trial.strides.push_back(layout.strides);
  }
  trial.written = decomposed.written;
  trial.draws = decomposed.seed_count > 0;
  trial.computes = !graph.results().empty() || !trial.written.empty();
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (does_arithmetic(graph[id])) ++trial.primitives;
    trial.may_fail |= graph[id].is<prim::Check>();
  }
  return trial;
}

}  // namespace spotweld
