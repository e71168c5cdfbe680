#include "spotweld/ops/schemas.h"

#include <algorithm>
#include <map>

#include "spotweld/ops/decompose.h"
#include "spotweld/ops/schema_table.h"
#include "spotweld/ops/table.h"
#include "spotweld/text/lexer.h"

namespace spotweld {
namespace {

std::vector<std::string_view> split(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    parts.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), parts.back().size() + separator.size()));
  }
  return parts;
}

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

[[noreturn]] void refuse_unknown(const Call& call) {
  std::string overloads;
  for (const std::string& op : ops::op_table().names(ops::Scope::Standalone)) {
    if (name_of(Call{op, {}}) == name_of(call)) overloads += (overloads.empty() ? "" : ", ") + op;
  }
  if (overloads.empty()) fail(ErrorKind::Unsupported, "there is no op {}", call.op);
  fail(ErrorKind::Unsupported, "there is no op {}. Its overloads are {}", call.op, overloads);
}

}  // namespace

std::string_view known_parameters(std::string_view op) {
  static const auto schemas = [] {
    std::map<std::string_view, std::string_view> by_op;
    for (const ops::SchemaRow& row : ops::kSchemaRows) {
      for (const std::string_view name : split(row.ops, " ")) by_op.emplace(name, row.parameters);
    }
    return by_op;
  }();
  const auto found = schemas.find(op);
  return found == schemas.end() ? std::string_view() : found->second;
}

std::string parameters_in(std::string_view schema) {
  std::string_view rest = schema.substr(0, schema.rfind(") -> "));
  rest.remove_prefix(std::min(rest.size(), rest.find('(') + 1));
  std::string text;
  bool is_in_list = false;
  const auto skip = [&](std::string_view prefix) {
    const bool is_there = rest.starts_with(prefix);
    if (is_there) rest.remove_prefix(prefix.size());
    return is_there;
  };
  while (!rest.empty()) {
    if (rest[0] == '(') {  // Says what the tensor aliases.
      rest.remove_prefix(std::min(rest.size() - 1, rest.find(')')) + 1);
    } else if (skip("SymInt")) {
      text += "int";
    } else if (!skip("*, ") && !(is_in_list && skip(" "))) {
      is_in_list = rest[0] == '[' || (is_in_list && rest[0] != ']');
      text += rest[0] == '"' ? '\'' : rest[0];
      rest.remove_prefix(1);
    }
  }
  return text;
}

std::vector<std::string_view> each_parameter(std::string_view parameters) {
  std::vector<std::string_view> each = split(parameters, ", ");
  for (std::string_view& parameter : each) parameter = parameter.substr(0, parameter.find('='));
  return each;
}

std::vector<SchemaParameter> parameters_of(std::string_view op) {
  std::vector<SchemaParameter> parameters;
  for (const std::string_view parameter : split(known_parameters(op), ", ")) {
    const std::vector<std::string_view> sides = split(parameter, "=");
    const std::vector<std::string_view> words = split(sides[0], " ");
    parameters.push_back({words[0], words[1], sides.size() > 1 ? sides[1] : ""});
  }
  return parameters;
}

Operand default_of(const SchemaParameter& parameter) {
  const auto [type, name, text] = parameter;
  ensure(!text.empty(), "a parameter that is left out has a default");
  if (text == "None") return {};
  if (text == "True" || text == "False") return {Scalar(text == "True")};
  if (text.starts_with('\'')) return {std::string(text.substr(1, text.size() - 2))};
  if (type.starts_with("MemoryFormat")) return {MemoryFormat::Contiguous};
  if (type.starts_with("ScalarType")) return {DType::I64};
  text::Lexer lexer(text);
  if (text.find_first_of(".e") != std::string_view::npos) return {Scalar(lexer.real())};
  if (!text.starts_with('[')) return {Scalar(lexer.integer())};
  std::vector<int64_t> items;
  lexer.list("[", "]", [&] { items.push_back(lexer.integer()); });
  return list_of(items);
}

bool is_known_op(std::string_view op, std::string_view schema) {
  const std::string installed = parameters_in(schema);
  return is_known_op(op) && each_parameter(installed) == each_parameter(known_parameters(op));
}

void require_schema(const Call& call) {
  const ops::Op* entry = ops::op_table().find(call.op);
  if (entry == nullptr || entry->scope == ops::Scope::Internal) refuse_unknown(call);
  const std::string_view schema = known_parameters(call.op);
  ensure(!schema.empty(), "tools/list_schemas.py has run since the last op was added");
  const std::vector<std::string_view> parameters = each_parameter(schema);
  if (call.operands.size() != parameters.size()) {
    fail(ErrorKind::Value, "{}({}) needs exactly {} operands, but got {}", call.op, schema,
         parameters.size(), call.operands.size());
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::string_view type = parameters[i].substr(0, parameters[i].find(' '));
    if (!suits(call.operands[i], type))
      fail(ErrorKind::Value, "{}({}): operand {} is not of the type {}", call.op, schema, i, type);
  }
}

}  // namespace spotweld
