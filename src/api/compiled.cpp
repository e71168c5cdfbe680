#include "api/compiled.h"

namespace spotweld::api {
namespace {

/// "f32[any, 64]"
std::string declaration_of(const Input& input) {
  std::string sizes;
  for (size_t d = 0; d < input.varies.size(); ++d)
    sizes += (d > 0 ? ", " : "") + (input.varies[d] ? "any" : std::to_string(input.type.sizes[d]));
  return fmt::format("{}[{}]", name_of(to_core(input.type.dtype)), sizes);
}

bool suits(const cxx::Type& type, const Input& input) {
  if (type.dtype != input.type.dtype || type.sizes.size() != input.varies.size()) return false;
  for (size_t d = 0; d < type.sizes.size(); ++d) {
    if (!input.varies[d] && type.sizes[d] != input.type.sizes[d]) return false;
  }
  return true;
}

}  // namespace

Compiled::Compiled(Recorded recorded, TargetState target)
    : recorded_(std::move(recorded)),
      target_(std::move(target)),
      region_(recorded_.program(true), target_) {
  std::vector<cxx::Type> types = input_types();
  std::ranges::move(output_types(types), std::back_inserter(types));
  const std::vector<ArgumentSpec> specs = specs_of(types);
  std::vector<Argument> arguments;
  for (const ArgumentSpec& spec : specs) {
    const auto& tensor = std::get<TensorSpec>(spec);
    arguments.push_back(
        {.dtype = tensor.dtype, .sizes = tensor.layout.sizes, .strides = tensor.layout.strides});
  }
  declared_ = region_.plan_for(arguments);
}

void Compiled::require_input_count(size_t count) const {
  if (count != recorded_.inputs.size())
    refuse("the graph has {} inputs, but got {}", recorded_.inputs.size(), count);
}

void Compiled::require_input(size_t number, const cxx::Type& type) const {
  const Input& input = recorded_.inputs[number];
  if (!suits(type, input))
    refuse("input {} must be {}, but is {}", number, declaration_of(input), to_string(type));
}

std::vector<cxx::Type> Compiled::output_types(const std::vector<cxx::Type>& inputs) const {
  require_input_count(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    require_valid(inputs[i]);
    require_input(i, inputs[i]);
  }
  const Graph graph = decompose(recorded_.program(false), specs_of(inputs), {}).graph;
  std::vector<cxx::Type> types;
  for (const Result& result : std::span(graph.results()).first(recorded_.outputs.size()))
    require_valid(
        types.emplace_back(to_public(graph[result.node].dtype, graph[result.node].sizes)));
  return types;
}

std::shared_ptr<const Specialization> Compiled::plan_for(const std::vector<cxx::Tensor>& inputs,
                                                         const std::vector<cxx::Tensor>& outputs) {
  require_input_count(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) require_input(i, inputs[i].type());
  if (outputs.size() != recorded_.outputs.size())
    refuse("the graph has {} outputs, but got {}", recorded_.outputs.size(), outputs.size());
  std::vector<Argument> arguments;
  arguments.reserve(inputs.size() + outputs.size());
  for (const auto* tensors : {&inputs, &outputs}) {
    for (const cxx::Tensor& x : *tensors)
      arguments.push_back(
          {.dtype = to_core(x.dtype()), .sizes = x.sizes(), .strides = x.strides()});
  }
  return region_.plan_for(arguments);
}

}  // namespace spotweld::api
