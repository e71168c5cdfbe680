#include "spotweld/graph.h"

#include <algorithm>

#include "api/access.h"
#include "api/conversions.h"
#include "api/planning/own_ops.h"
#include "api/planning/recording.h"

namespace spotweld::api {
namespace {

const std::shared_ptr<Recording>& recording_of(const v1::Value& value) {
  if (!Access::recording(value)) refuse("a Value was used before it was assigned");
  return Access::recording(value);
}

Ref ref_in(const Recording& recording, const v1::Value& value) {
  if (recording_of(value).get() != &recording)
    refuse("the value {} belongs to another graph", to_string(value.type()));
  return {Access::id(value)};
}

struct OperandConverter {
  const Recording& recording;

  Operand operator()(std::monostate /*none*/) const { return {}; }
  Operand operator()(const v1::Value& value) const { return {ref_in(recording, value)}; }
  Operand operator()(const std::string& text) const { return {text}; }
  Operand operator()(v1::DType dtype) const { return {to_core(dtype)}; }
  Operand operator()(v1::MemoryFormat format) const {
    if (format > v1::MemoryFormat::ChannelsLast3d)
      refuse("{} is not a memory format", static_cast<int>(format));
    return {static_cast<MemoryFormat>(format)};
  }
  Operand operator()(const v1::Operand::List& list) const { return {items(list)}; }
  template <typename Number>
  Operand operator()(Number number) const {
    return {Scalar(number)};
  }

  Operand::List items(const v1::Operand::List& list) const {
    Operand::List converted;
    for (const v1::Operand& item : list) converted.push_back(std::visit(*this, item.value));
    return converted;
  }
};

const v1::Value* first_value(const v1::Operand::List& operands) {
  for (const v1::Operand& operand : operands) {
    const auto* list = std::get_if<v1::Operand::List>(&operand.value);
    const auto* value = list ? first_value(*list) : std::get_if<v1::Value>(&operand.value);
    if (value != nullptr) return value;
  }
  return nullptr;
}

std::vector<v1::Value> record_call(const std::shared_ptr<Recording>& recording, std::string_view op,
                                   const v1::Operand::List& operands, int count = kAnyCount) {
  Call call{std::string(op), OperandConverter{*recording}.items(operands), count};
  std::vector<v1::Value> results;
  for (const Ref ref : with_public_errors([&] { return recording->add(std::move(call)); }))
    results.push_back(Access::value(recording, ref.id));
  return results;
}

}  // namespace
}  // namespace spotweld::api

namespace spotweld::v1 {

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
  const Ref ref = api::with_public_errors([&] { return recording_->add(std::move(input)).at(0); });
  return api::Access::value(recording_, ref.id);
}

void Graph::output(const Value& value) {
  const api::Output output{api::ref_in(*recording_, value)};
  api::with_public_errors([&] { recording_->add(output); });
}

std::vector<Value> Graph::call(std::string_view op, const std::vector<Operand>& operands) {
  return api::record_call(recording_, op, operands);
}

std::string Graph::to_text() const {
  return api::with_public_errors([&] { return api::to_text(recording_->steps()); });
}

Graph Graph::from_text(std::string_view text) {
  Graph graph;
  api::with_public_errors([&] {
    const auto loaded = std::make_shared<const api::LoadedGraph>(text);
    for (const Type& type : loaded->input_types()) graph.input(type);
    graph.recording_->add(loaded);
  });
  return graph;
}

Value call(std::string_view op, const std::vector<Operand>& operands) {
  const Value* value = api::first_value(operands);
  if (value == nullptr) api::refuse("{}: no operand is a Value, so use Graph::call", op);
  return api::record_call(api::recording_of(*value), op, operands, 1)[0];
}

std::vector<std::string> op_names() {
  std::vector<std::string> names = ops::op_table().names();
  std::ranges::move(api::own_ops().names(), std::back_inserter(names));
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

std::vector<Value> grad(const Value& y, const std::vector<Value>& xs,
                        const std::optional<Value>& cotangent) {
  return api::record_call(api::recording_of(y), api::kGrad, {y, xs, cotangent});
}

}  // namespace spotweld::v1
