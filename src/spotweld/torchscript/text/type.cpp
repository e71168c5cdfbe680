#include "spotweld/torchscript/text/type.h"

#include <algorithm>
#include <map>

namespace spotweld::torchscript {
namespace {

using text::Lexer;
using text::TokenKind;

TypeKind kind_named(std::string_view name) {
  using enum TypeKind;
  static const auto kinds = [] {
    std::map<std::string_view, TypeKind> all{
        {"NoneType", None}, {"None", None},   {"bool", Bool},
        {"SymBool", Bool},  {"float", Float}, {"SymFloat", Float},
        {"Scalar", Number}, {"str", String},  {"Device", Device}};
    for (const char* each :
         {"int", "SymInt", "ScalarType", "Layout", "MemoryFormat", "QScheme", "DeviceIndex"}) {
      all[each] = Int;
    }
    // A traced tensor's type is its dtype.
    for (const char* each :
         {"Tensor", "Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float",
          "Double", "ComplexHalf", "ComplexFloat", "ComplexDouble", "QInt8", "QUInt8", "QInt32"}) {
      all[each] = Tensor;
    }
    return all;
  }();
  const auto found = kinds.find(name);
  return found == kinds.end() ? Any : found->second;
}

/// Passes over a bracket and all that it holds. Returns whether that had a `!`.
bool skip_bracket(Lexer& lexer, std::string_view open, std::string_view close) {
  bool exclaims = false;
  lexer.nested([&] {
    lexer.expect(open);
    while (!lexer.accept(close)) {
      if (lexer.at(TokenKind::End)) lexer.expect(close);
      exclaims |= lexer.at(open) ? skip_bracket(lexer, open, close) : lexer.next().text == "!";
    }
  });
  return exclaims;
}

Type read_elements(Lexer& lexer, TypeKind kind, bool has_names) {
  Type type{kind};
  lexer.list("(", ")", [&] {
    if (has_names) {
      lexer.expect(TokenKind::Word);
      lexer.expect(":");
    }
    type.elements.push_back(read_type(lexer));
  });
  return type;
}

Type read_core(Lexer& lexer) {
  if (lexer.at("(")) return read_elements(lexer, TypeKind::Tuple, false);
  if (!lexer.at(TokenKind::Word)) lexer.unexpected("a type");
  const text::Token word = lexer.next();
  if (word.text == "NamedTuple") return read_elements(lexer, TypeKind::Tuple, true);
  if (word.text == "Dict") {
    Type dict = read_elements(lexer, TypeKind::Dict, false);
    if (dict.elements.size() != 2) text::fail_at(word.position, "a Dict takes two types");
    return dict;
  }
  if (lexer.at("<")) skip_bracket(lexer, "<", ">");  // Enum<Color>
  return {kind_named(word.text), std::string(word.text)};
}

Type wrapped(TypeKind kind, Type element) {
  Type type{kind, {}, {}, element.is_aliased, element.is_written};
  type.elements.push_back(std::move(element));
  return type;
}

void read_suffixes(Lexer& lexer, Type& type) {
  if (lexer.at("(")) {  // An alias set, a tensor's sizes, or the members of a Union.
    type.is_aliased = true;
    type.is_written = skip_bracket(lexer, "(", ")");
  } else if (lexer.at("[")) {
    lexer.list("[", "]", [&] { lexer.integer(); });
    type = wrapped(TypeKind::List, std::move(type));
  } else if (lexer.accept("?")) {
    type = wrapped(TypeKind::Optional, std::move(type));
  } else {
    return;
  }
  lexer.nested([&] { read_suffixes(lexer, type); });
}

int depth_of(const Type& type) {
  int depth = 0;
  for (const Type& element : type.elements) depth = std::max(depth, 1 + depth_of(element));
  return depth;
}

}  // namespace

bool Type::holds_tensors() const {
  return kind == TypeKind::Tensor || std::ranges::any_of(elements, &Type::holds_tensors);
}

Type read_type(Lexer& lexer) {
  const text::Position start = lexer.peek().position;
  Type type = read_core(lexer);
  read_suffixes(lexer, type);
  // A suffix wraps all that is before it, so the lexer sees less nesting than there is.
  if (depth_of(type) > text::kMaxNesting)
    text::fail_at(start, fmt::format("this type nests past the limit of {}", text::kMaxNesting));
  return type;
}

std::string to_string(const Type& type) {
  std::string text;
  switch (type.kind) {
    case TypeKind::Tensor: return "Tensor";
    case TypeKind::Optional: text = "Optional["; break;
    case TypeKind::List: text = "List["; break;
    case TypeKind::Tuple: text = "Tuple["; break;
    case TypeKind::Dict: text = "Dict["; break;
    default: return type.name;
  }
  for (const Type& element : type.elements) {
    text += (&element == type.elements.data() ? "" : ", ") + to_string(element);
  }
  return text + "]";
}

bool accepts(const Type& wanted, const Type& given) {
  using enum TypeKind;
  if (wanted.kind == Any) return wanted.name != "complex" || given.name == "complex";
  if (wanted.kind == Optional) {
    return given.kind == None || accepts(wanted.required(), given.required());
  }
  if (wanted.kind == Number && (given.kind == Bool || given.kind == Int || given.kind == Float)) {
    return true;
  }
  return wanted.kind == given.kind && std::ranges::equal(wanted.elements, given.elements, accepts);
}

}  // namespace spotweld::torchscript
