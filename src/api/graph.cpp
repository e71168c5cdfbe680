#include "spotweld/graph.h"

#include <algorithm>

#include "api/access.h"
#include "api/conversions.h"
#include "api/weights.h"
#include "spotweld/ir/printer.h"
#include "spotweld/ops/loaded_graph.h"
#include "spotweld/ops/schemas.h"
#include "spotweld/ops/standalone.h"
#include "spotweld/ops/table.h"
#include "spotweld/pt2/load.h"

namespace spotweld::api {
namespace {

const std::shared_ptr<GraphState>& graph_of(const cxx::Value& value) {
  if (!Access::state(value)) refuse("a Value was used before it was assigned");
  return Access::state(value);
}

Ref ref_in(const Recording& recording, const cxx::Value& value) {
  if (graph_of(value)->recording.get() != &recording)
    refuse("the value {} belongs to another graph", to_string(value.type()));
  return Access::ref(value);
}

template <typename Read>
auto read_model(const GraphState& graph, Read read) {
  return with_public_errors([&] { return graph.recording->with_model(read); });
}

template <typename Item>
std::vector<std::string> names_of(const std::vector<Item>& items) {
  std::vector<std::string> names;
  for (const Item& item : items) names.push_back(item.name);
  return names;
}

struct OperandConverter {
  const Recording& recording;

  Operand operator()(std::monostate /*none*/) const { return {}; }
  Operand operator()(const cxx::Value& value) const { return {ref_in(recording, value)}; }
  Operand operator()(const std::string& text) const { return {text}; }
  Operand operator()(cxx::DType dtype) const { return {to_core(dtype)}; }
  Operand operator()(cxx::MemoryFormat format) const {
    if (format > cxx::MemoryFormat::ChannelsLast3d)
      refuse("{} is not a memory format", static_cast<int>(format));
    return {static_cast<MemoryFormat>(format)};
  }
  Operand operator()(const cxx::Operand::List& list) const { return {items(list)}; }
  template <typename Number>
  Operand operator()(Number number) const {
    return {Scalar(number)};
  }

  Operand::List items(const cxx::Operand::List& list) const {
    Operand::List converted;
    for (const cxx::Operand& item : list) converted.push_back(std::visit(*this, item.value));
    return converted;
  }
};

const cxx::Value* first_value(const cxx::Operand::List& operands) {
  for (const cxx::Operand& operand : operands) {
    const auto* list = std::get_if<cxx::Operand::List>(&operand.value);
    const auto* value = list ? first_value(*list) : std::get_if<cxx::Value>(&operand.value);
    if (value != nullptr) return value;
  }
  return nullptr;
}

std::vector<cxx::Value> record_call(const std::shared_ptr<GraphState>& graph, std::string_view op,
                                    const cxx::Operand::List& operands, int count = -1) {
  Call call{std::string(op), OperandConverter{*graph->recording}.items(operands), count};
  std::vector<cxx::Value> results;
  for (const Ref ref : with_public_errors([&] {
         require_schema(call);
         return graph->recording->add_call(std::move(call));
       }))
    results.push_back(Access::value(graph, ref));
  return results;
}

}  // namespace
}  // namespace spotweld::api

namespace spotweld::cxx {

Type Value::type() const {
  const auto type = std::get<TensorType>(api::graph_of(*this)->recording->describe({id_}));
  return api::to_public(type.dtype, type.layout.sizes);
}

Graph::Graph() : Graph(api::Access::graph(std::make_shared<Recording>())) {}

Value Graph::input(DType dtype, std::initializer_list<Size> sizes) {
  return input(dtype, std::vector(sizes));
}

Value Graph::input(const Type& type) {
  return input(type.dtype, std::vector<Size>(type.sizes.begin(), type.sizes.end()));
}

Value Graph::input(DType dtype, const std::vector<Size>& sizes) {
  Type type{dtype, {}};
  ModelInput input{};
  for (const Size& size : sizes) {
    type.sizes.push_back(size.size);
    input.varies.push_back(size.varies);
  }
  api::require_valid(type);
  input.type = api::to_core(type);
  return api::Access::value(state_, api::with_public_errors([&] {
                              return state_->recording->add_input(std::move(input));
                            }));
}

void Graph::output(const Value& value) {
  Recording& recording = *state_->recording;
  api::with_public_errors([&] { recording.add_output(api::ref_in(recording, value)); });
}

std::vector<Value> Graph::call(std::string_view op, const std::vector<Operand>& operands) {
  return api::record_call(state_, op, operands);
}

std::vector<std::string> Graph::input_names() const {
  return api::read_model(*state_, [](const Model& model) { return api::names_of(model.inputs); });
}

std::vector<std::string> Graph::output_names() const {
  return api::read_model(*state_, [](const Model& model) { return api::names_of(model.outputs); });
}

std::vector<std::string> Graph::weight_names() const {
  return api::read_model(*state_, [](const Model& model) {
    std::vector<std::string> names;
    for (const Weight& weight : model.weights)
      std::ranges::copy(weight.names, back_inserter(names));
    return names;
  });
}

Value Graph::input_named(std::string_view name) const {
  return api::read_model(*state_, [&](const Model& model) {
    return api::Access::value(state_, model.inputs[model.find_input(name)].value);
  });
}

Value Graph::output_named(std::string_view name) const {
  return api::read_model(*state_, [&](const Model& model) {
    return api::Access::value(state_, model.outputs[model.find_output(name)].value);
  });
}

Value Graph::weight_named(std::string_view name) const {
  return api::read_model(*state_, [&](const Model& model) {
    return api::Access::value(state_, model.weights[model.find_weight(name)].value);
  });
}

void Graph::output_gradients(const std::vector<std::string>& by, std::string_view output) {
  api::with_public_errors([&] { state_->recording->add_gradients(output, by); });
}

Tensor Graph::weight(std::string_view name) const {
  return api::read_model(*state_, [&](const Model& model) {
    const Weight& weight = model.weights[model.find_weight(name)];
    return api::lend_weight(weight, weight.memory.get());
  });
}

void Graph::set_weight(std::string_view name, const Tensor& contents) {
  auto [number, memory] = api::read_model(*state_, [&](const Model& model) {
    const size_t found = model.find_weight(name);
    return std::pair(found, api::copy_for(model.weights[found], name, contents));
  });
  state_->recording->replace_weight(number, std::move(memory));
}

std::string Graph::to_text() const {
  return api::read_model(*state_, [](const Model& model) {
    return spotweld::to_text(model.graph_for(model.input_types()));
  });
}

Graph Graph::from_text(std::string_view text) {
  Graph graph;
  api::with_public_errors([&] {
    spotweld::Operand::List inputs;
    for (const TensorType& type : ops::LoadedGraph(text).input_types())
      inputs.emplace_back().value =
          api::Access::ref(graph.input(api::to_public(type.dtype, type.layout.sizes)));
    for (const Ref output : graph.state_->recording->add_call(
             {std::string(ops::kGraphOp), {{std::string(text)}, {inputs}}, -1}))
      graph.state_->recording->add_output(output);
  });
  return graph;
}

Graph load(const std::filesystem::path& path, const LoadOptions& options) {
  const int bits = options.quantize == "int8" ? 8 : options.quantize == "int4" ? 4 : 0;
  if (bits == 0 && !options.quantize.empty())
    api::refuse("quantize is int8 or int4, and not {}", options.quantize);
  return api::Access::graph(api::with_public_errors([&] {
    return pt2::load(path, {.freeze = true, .winograd = options.winograd, .quantized_bits = bits});
  }));
}

Value call(std::string_view op, const std::vector<Operand>& operands) {
  const Value* value = api::first_value(operands);
  if (value == nullptr) api::refuse("{}: no operand is a Value, so use Graph::call", op);
  return api::record_call(api::graph_of(*value), op, operands, 1)[0];
}

std::vector<std::string> op_names() { return ops::op_table().names(ops::Scope::Standalone); }

std::vector<Value> grad(const Value& y, const std::vector<Value>& xs,
                        const std::optional<Value>& cotangent) {
  return api::record_call(api::graph_of(y), ops::kGradOp, {y, xs, cotangent});
}

}  // namespace spotweld::cxx
