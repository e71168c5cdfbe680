#include "spotweld/torchscript/operand_split.h"

#include <algorithm>
#include <utility>

#include "spotweld/torchscript/dtype_codes.h"

namespace spotweld::torchscript {
namespace {

[[noreturn]] void refuse(const Schema::Parameter& parameter) {
  fail(ErrorKind::Unsupported, "kernels cannot take this {}", parameter.name);
}

/// Dtypes, layouts and memory formats are ints to a script.
Operand enumerated(int64_t code, const Schema::Parameter& parameter) {
  const std::string& type = parameter.type.required().name;
  if (type == "Layout") {
    if (code != 0) refuse(parameter);
    return {};
  }
  if (type == "MemoryFormat") {
    if (code < 0 || code > static_cast<int64_t>(MemoryFormat::ChannelsLast3d)) refuse(parameter);
    return {static_cast<MemoryFormat>(code)};
  }
  const auto found = std::ranges::find(kDTypeCodes, code);
  if (found == kDTypeCodes.end()) refuse(parameter);
  return {static_cast<DType>(found - kDTypeCodes.begin())};
}

bool is_enumerated(const Schema::Parameter& parameter) {
  const std::string& type = parameter.type.required().name;
  return type == "ScalarType" || type == "Layout" || type == "MemoryFormat" ||
         parameter.name == "dtype";
}

Operand translate(const Value& value, const Schema::Parameter& parameter, int& next_input) {
  if (value.as<Handle>()) return {Ref{next_input++}};
  if (const auto* text = value.as<String>()) return {**text};
  if (const auto number = value.number()) {
    if (parameter.name == "pin_memory" && number->as_bool()) refuse(parameter);
    return {*number};
  }
  if (value.container() == nullptr) return {};
  Operand::List items;
  for (const Value& item : value.container()->items) {
    items.push_back(translate(item, parameter, next_input));
  }
  return {std::move(items)};
}

}  // namespace

OperandSplit::OperandSplit(const CallSite& site, std::span<const Shape> shapes)
    : site_(site), shapes_(shapes) {
  for (size_t i = 0; i < site.operands.size(); ++i) {
    const size_t input = inputs.size();
    pattern.push_back(hollow(i, site.operands[i]));
    const bool is_number = site.operands[i].number() && inputs.size() > input;
    if (is_number && i < 64 && !is_enumerated(site.op->schema->parameters[i]))
      numbers.emplace_back(i, input);
  }
}

Operand::List OperandSplit::operands() const {
  Operand::List operands;
  int next_input = 0;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const Schema::Parameter& parameter = site_.op->schema->parameters[i];
    operands.push_back(translate(pattern[i], parameter, next_input));
    if (const auto* code = site_.operands[i].as<int64_t>(); code && is_enumerated(parameter)) {
      operands.back() = enumerated(*code, parameter);
    }
  }
  if (site_.op->table_takes_more) operands.emplace_back();
  return operands;
}

Value OperandSplit::hollow(size_t operand, const Value& value) {
  if (const Container* list = value.container()) {
    std::vector<Value> items;
    for (const Value& item : list->items) items.push_back(hollow(operand, item));
    return make_container(list->kind, std::move(items));
  }
  if (!site_.is_input(operand, value)) return value;
  const auto position = static_cast<int>(inputs.size());
  if (value.tensor() == nullptr) {
    inputs.emplace_back(*value.number());
    return Handle();
  }
  const Shape& shape = shapes_[tensors.size()];
  const Layout layout{{shape.sizes.begin(), shape.sizes.end()},
                      {shape.strides.begin(), shape.strides.end()}};
  tensors.push_back(
      {.dtype = shape.dtype, .layout = layout, .base = position, .device = shape.device});
  inputs.emplace_back(tensors.back());
  tensor_inputs.push_back({position});
  if (site_.op->schema->parameters[operand].type.is_aliased) viewable.push_back(position);
  return Handle();
}

}  // namespace spotweld::torchscript
