#include "spotweld/torchscript/signature.h"

#include <algorithm>

namespace spotweld::torchscript {
namespace {

const Value* conform(Value& value, const Type& type, const Host& host, std::vector<Loan>& loans);

/// Replaces a sequence or a mapping of the host's own with a container, if the host can make one.
void open(Value& value, const Type& type, const Host& host, std::vector<Loan>& loans) {
  const Handle given = value.as<Handle>() != nullptr ? *value.as<Handle>() : nullptr;
  const bool is_lent = given && type.kind != TypeKind::Tuple && host.is_passed_by_reference(given);
  const int64_t identity = is_lent ? host.identity(given) : 0;
  const auto loan =
      std::ranges::find(loans, identity, [](const Loan& each) { return each.original.identity; });
  if (is_lent && loan != loans.end()) {
    value = loan->copy;
  } else if (const std::optional<Value> converted = host.convert(value, type)) {
    value = *converted;
    if (is_lent) loans.push_back({{given, identity}, value});
  }
}

/// Arguments are the call's own copies, so a tuple may become a list in place.
const Value* conform_items(Value& value, const Type& type, const Host& host,
                           std::vector<Loan>& loans) {
  if (value.container() == nullptr) open(value, type, host, loans);
  Container* container = value.container();
  if (container == nullptr || container->has_keys() != (type.kind == TypeKind::Dict) ||
      (type.kind == TypeKind::Tuple && container->items.size() != type.elements.size())) {
    return &value;
  }
  if (type.kind == TypeKind::List) container->kind = ContainerKind::List;
  if (type.kind == TypeKind::Tuple) container->kind = ContainerKind::Tuple;
  for (Value& key : container->keys) {
    if (const Value* wrong = conform(key, type.elements[0], host, loans)) return wrong;
  }
  container->positions.clear();
  for (size_t i = 0; i < container->items.size(); ++i) {
    const Type& element = type.kind == TypeKind::Tuple ? type.elements[i] : type.elements.back();
    if (const Value* wrong = conform(container->items[i], element, host, loans)) return wrong;
  }
  return nullptr;
}

bool is_of(const Value& value, TypeKind kind) {
  switch (kind) {
    case TypeKind::None: return value.is_none();
    case TypeKind::Bool: return value.as<bool>() != nullptr;
    case TypeKind::Int: return value.as<int64_t>() != nullptr;
    case TypeKind::Float: return value.as<double>() != nullptr;
    case TypeKind::Number: return value.number().has_value();
    case TypeKind::String: return value.as<String>() != nullptr;
    case TypeKind::Device: return value.as<Device>() != nullptr;
    case TypeKind::Tensor: return value.tensor() != nullptr;
    default: return true;
  }
}

/// Converts `value` to `type`. Returns the part of it that cannot be, if any.
const Value* conform(Value& value, const Type& type, const Host& host, std::vector<Loan>& loans) {
  if (type.kind == TypeKind::Optional) {
    return value.is_none() ? nullptr : conform(value, type.required(), host, loans);
  }
  if (type.kind >= TypeKind::List) return conform_items(value, type, host, loans);
  if (is_of(value, type.kind)) return nullptr;
  const std::optional<Value> converted = host.convert(value, type);
  if (!converted) return &value;
  value = *converted;
  return nullptr;
}

}  // namespace

std::vector<Value> Signature::bind(std::vector<Value> positional, Keywords keywords,
                                   const Host& host, std::vector<Loan>& loans) const {
  if (positional.size() > parameters.size()) {
    fail(ErrorKind::Runtime, "{}() takes at most {} arguments, but got {}", name,
         parameters.size() - bound, positional.size() - bound);
  }
  const auto given = std::ssize(positional);
  for (const auto& [keyword, value] : keywords) {
    const auto found = std::ranges::find(parameters, keyword, &Parameter::name);
    if (found == parameters.end()) {
      fail(ErrorKind::Runtime, "{}() has no argument '{}'", name, keyword);
    }
    if (found - parameters.begin() < given) {
      fail(ErrorKind::Runtime, "{}() got two values for argument '{}'", name, keyword);
    }
  }

  std::vector<Value> values = std::move(positional);
  for (const Parameter& parameter : std::span(parameters).subspan(values.size())) {
    const auto keyword = std::ranges::find(keywords, parameter.name, &Keywords::value_type::first);
    if (keyword == keywords.end() && !parameter.fallback) {
      fail(ErrorKind::Runtime, "{}() is missing argument '{}'", name, parameter.name);
    }
    values.push_back(keyword != keywords.end() ? std::move(keyword->second)
                                               : deep_copy(*parameter.fallback));
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (const Value* wrong = conform(values[i], parameters[i].type, host, loans)) {
      fail(ErrorKind::Runtime, "{}(): argument '{}' should be {}, but {} {}", name,
           parameters[i].name, to_string(parameters[i].type), wrong == &values[i] ? "is" : "holds",
           kind_of(*wrong));
    }
  }
  return values;
}

}  // namespace spotweld::torchscript
