#include "spotweld/ops/schemas.h"

#include <algorithm>
#include <map>

#include "spotweld/ops/decompose.h"
#include "spotweld/ops/schema_table.h"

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

bool is_known_op(std::string_view op, std::string_view schema) {
  const std::string installed = parameters_in(schema);
  return is_known_op(op) && each_parameter(installed) == each_parameter(known_parameters(op));
}

}  // namespace spotweld
