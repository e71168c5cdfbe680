#include "spotweld/frontend/classify.h"

#include <algorithm>

#include "spotweld/ops/out_forms.h"

namespace spotweld {
namespace {

bool does_arithmetic(const Node& node) {
  return !node.is<prim::Input>() && !node.is<prim::Constant>() && !node.is<prim::View>() &&
         !node.is<prim::Reshape>();
}

/// Notes why the host's library runs one of the calls, if it does.
void find_library(const Program& program, std::span<const ArgumentSpec> arguments,
                  const Options& options, OpFacts& facts) {
  const bool has_bfloats = std::ranges::any_of(arguments, [](const ArgumentSpec& argument) {
    const auto* tensor = std::get_if<TensorSpec>(&argument);
    return tensor != nullptr && tensor->dtype == DType::BF16;
  });
  const auto casts_to_bfloats = [](const Call& call) {
    return std::ranges::any_of(call.operands, [](const Operand& operand) {
      const auto* dtype = std::get_if<DType>(&operand.value);
      return dtype != nullptr && *dtype == DType::BF16;
    });
  };
  for (const Call& call : program.calls) {
    const ops::Op* entry = ops::entry_of(call);
    if (entry == nullptr || entry->library == nullptr) continue;
    const std::optional<bool> choice = override_for(call, options);
    if (choice == false) {
      facts.refusal = fmt::format("the option decompose keeps {} whole", name_of(call));
    } else if (program.residence.device != kCpu) {
      facts.refusal = fmt::format("{} run in PyTorch on a GPU", entry->library->family);
    } else if (!choice && program.residence.conventions.has_matrix_units &&
               (has_bfloats || std::ranges::any_of(program.calls, casts_to_bfloats))) {
      facts.refusal = fmt::format("{} of bfloats run in PyTorch, on this processor's matrix units",
                                  entry->library->family);
    } else {
      continue;
    }
    facts.library = entry->library;
  }
}

void describe(const Decomposed& decomposed, std::span<const ArgumentSpec> arguments,
              OpFacts& facts) {
  const Graph& graph = decomposed.graph;
  std::vector<TensorType> outputs;
  for (const Result& result : graph.results()) {
    const Node& node = graph[result.node];
    if (result.argument == Result::kFresh)
      outputs.push_back({node.dtype, {node.sizes, result.strides}});
  }
  NodeFacts& node = facts.node;
  for (const Returned& named : decomposed.returned) {
    using enum Returned::From;
    const Returned& returned = facts.returned.emplace_back(
        named.from == Result ? decomposed.returned[named.index] : named);
    TensorType& type = facts.results.emplace_back(TensorType{DType::Bool, {{0}, {1}}});
    if (returned.from == Argument) {
      const auto& tensor = std::get<TensorSpec>(arguments[returned.index]);
      type = {tensor.dtype, tensor.layout};
      node.aliases.push_back(returned.index);
    } else if (returned.from == Output) {
      type = outputs[returned.index];
      node.bytes += element_count(type.layout.sizes) * byte_size(type.dtype);
    }
    if (returned.view) type.layout = {returned.view->sizes, returned.view->strides};
    if (const auto& other = returned.reinterpreted)
      type = {other->dtype, {other->layout.sizes, other->layout.strides}};
  }
  node.writes = decomposed.written;
  node.draws = decomposed.seed_count > 0;
  node.kind = graph.results().empty() && node.writes.empty() ? NodeKind::View : NodeKind::Compute;
  for (NodeId id = 0; id < graph.size(); ++id) {
    // A product's multiplications and its sum count apart, since ours is faster even by itself.
    if (does_arithmetic(graph[id])) node.primitives += graph[id].is<prim::Contract>() ? 2 : 1;
    facts.may_fail |= graph[id].is<prim::Check>();
  }
}

/// A GPU's op may read a number from a tensor on the CPU, but may not write to one or return it.
bool misuses_stray_tensor(std::span<const ArgumentSpec> arguments, const NodeFacts& node) {
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const auto* tensor = std::get_if<TensorSpec>(&arguments[i]);
    if (tensor != nullptr && tensor->device != node.device &&
        (node.kind == NodeKind::View || std::ranges::count(node.writes, i) > 0))
      return true;
  }
  return false;
}

}  // namespace

OpFacts classify(const Program& program, std::span<const ArgumentSpec> arguments,
                 const Options& options, Circumstances* circumstances) {
  OpFacts facts;
  facts.node.device = program.residence.device;
  find_library(program, arguments, options, facts);
  if (facts.library != nullptr && may_mutate(program)) return {facts.refusal};
  bool is_wanted = false;
  try {
    if (facts.library == nullptr) require_decomposable(program, options);
    is_wanted = facts.library == nullptr;
    describe(decompose(program, arguments, {}, {}, circumstances), arguments, facts);
  } catch (const Error& error) {
    const bool is_ours =
        error.kind() == ErrorKind::Unsupported || error.kind() == ErrorKind::Internal;
    return {facts.library != nullptr ? facts.refusal : error.what(), is_wanted && is_ours};
  }
  if (misuses_stray_tensor(arguments, facts.node)) return {std::string(kSeveralDevices)};
  if (facts.library != nullptr) facts.node.kind = NodeKind::Fallback;
  return facts;
}

}  // namespace spotweld
