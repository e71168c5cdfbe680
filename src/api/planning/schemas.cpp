#include "api/planning/schemas.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "api/conversions.h"
#include "spotweld/ops/schemas.h"

namespace spotweld::api {
namespace {

template <typename T>
bool is(const Operand& operand) {
  return std::holds_alternative<T>(operand.value);
}

/// `type` is a name, then any of "?" for optional and "[]" or "[2]" for a list.
bool suits(const Operand& operand, std::string_view type) {
  if (type.ends_with('?'))
    return is<Operand::None>(operand) || suits(operand, type.substr(0, type.size() - 1));
  if (type.ends_with(']')) {
    const std::string_view item = type.substr(0, type.rfind('['));
    const auto* list = std::get_if<Operand::List>(&operand.value);
    if (list == nullptr) return item == "int" && suits(operand, item);
    return std::ranges::all_of(*list, [&](const Operand& each) { return suits(each, item); });
  }
  const auto* number = std::get_if<Scalar>(&operand.value);
  if (type == "Tensor") return is<Ref>(operand) || number != nullptr;
  if (type == "Scalar" || type == "float") return number != nullptr;
  if (type == "int" || type == "bool") return number != nullptr && !is_float(number->dtype());
  if (type == "str") return is<std::string>(operand);
  if (type == "ScalarType") return is<DType>(operand);
  if (type == "MemoryFormat") return is<MemoryFormat>(operand);
  return is<Operand::None>(operand);  // A device, a layout or a generator.
}

}  // namespace

void require_schema(const Call& call) {
  const std::string_view schema = known_parameters(call.op);
  ensure(!schema.empty(), "tools/list_schemas.py has run since the last op was added");
  const std::vector<std::string_view> parameters = each_parameter(schema);
  if (call.operands.size() != parameters.size()) {
    refuse("{}({}) needs exactly {} operands, but got {}", call.op, schema, parameters.size(),
           call.operands.size());
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::string_view type = parameters[i].substr(0, parameters[i].find(' '));
    if (!suits(call.operands[i], type))
      refuse("{}({}): operand {} is not of the type {}", call.op, schema, i, type);
  }
}

}  // namespace spotweld::api
