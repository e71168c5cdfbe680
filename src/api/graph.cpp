#include "spotweld/graph.h"

#include <algorithm>

#include "api/access.h"
#include "api/conversions.h"
#include "api/recording.h"
#include "spotweld/ir/printer.h"
#include "spotweld/ops/loaded_graph.h"
#include "spotweld/ops/schemas.h"
#include "spotweld/ops/standalone.h"
#include "spotweld/ops/table.h"

namespace spotweld::api {
namespace {

const std::shared_ptr<Recording>& recording_of(const cxx::Value& value) {
  if (!Access::recording(value)) refuse("a Value was used before it was assigned");
  return Access::recording(value);
}

Ref ref_in(const Recording& recording, const cxx::Value& value) {
  if (recording_of(value).get() != &recording)
    refuse("the value {} belongs to another graph", to_string(value.type()));
  return {Access::id(value)};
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

std::vector<cxx::Value> record_call(const std::shared_ptr<Recording>& recording,
                                    std::string_view op, const cxx::Operand::List& operands,
                                    int count = -1) {
  Call call{std::string(op), OperandConverter{*recording}.items(operands), count};
  std::vector<cxx::Value> results;
  for (const Ref ref : with_public_errors([&] {
         require_schema(call);
         return recording->add_call(std::move(call));
       }))
    results.push_back(Access::value(recording, ref.id));
  return results;
}

}  // namespace
}  // namespace spotweld::api

namespace spotweld::cxx {

Type Value::type() const { return api::recording_of(*this)->type_of({id_}); }

Graph::Graph() : recording_(std::make_shared<api::Recording>()) {}

Value Graph::input(DType dtype, std::initializer_list<Size> sizes) {
  return input(dtype, std::vector(sizes));
}

Value Graph::input(const Type& type) {
  return input(type.dtype, std::vector<Size>(type.sizes.begin(), type.sizes.end()));
}

Value Graph::input(DType dtype, const std::vector<Size>& sizes) {
  api::Input input{{dtype, {}}, {}};
  for (const Size& size : sizes) {
    input.type.sizes.push_back(size.size);
    input.varies.push_back(size.varies);
  }
  api::require_valid(input.type);
  const Ref ref = api::with_public_errors([&] { return recording_->add_input(std::move(input)); });
  return api::Access::value(recording_, ref.id);
}

void Graph::output(const Value& value) {
  api::with_public_errors([&] { recording_->add_output(api::ref_in(*recording_, value)); });
}

std::vector<Value> Graph::call(std::string_view op, const std::vector<Operand>& operands) {
  return api::record_call(recording_, op, operands);
}

std::string Graph::to_text() const {
  const api::Recorded recorded = recording_->recorded();
  return api::with_public_errors([&] {
    return spotweld::to_text(
        decompose(recorded.program(false), api::specs_of(recorded.input_types()), {}).graph);
  });
}

Graph Graph::from_text(std::string_view text) {
  Graph graph;
  api::with_public_errors([&] {
    spotweld::Operand::List inputs;
    for (const TensorType& type : ops::LoadedGraph(text).input_types())
      inputs.emplace_back().value =
          Ref{api::Access::id(graph.input(api::to_public(type.dtype, type.layout.sizes)))};
    for (const Ref output : graph.recording_->add_call(
             {std::string(ops::kGraphOp), {{std::string(text)}, {inputs}}, -1}))
      graph.recording_->add_output(output);
  });
  return graph;
}

Value call(std::string_view op, const std::vector<Operand>& operands) {
  const Value* value = api::first_value(operands);
  if (value == nullptr) api::refuse("{}: no operand is a Value, so use Graph::call", op);
  return api::record_call(api::recording_of(*value), op, operands, 1)[0];
}

std::vector<std::string> op_names() { return ops::op_table().names(ops::Scope::Standalone); }

std::vector<Value> grad(const Value& y, const std::vector<Value>& xs,
                        const std::optional<Value>& cotangent) {
  return api::record_call(api::recording_of(y), ops::kGradOp, {y, xs, cotangent});
}

}  // namespace spotweld::cxx
