#include "spotweld/torchscript/text/schema.h"

namespace spotweld::torchscript {
namespace {

using text::Lexer;
using text::TokenKind;

bool accept_ellipsis(Lexer& lexer) {
  if (!lexer.accept(".")) return false;
  lexer.expect(".");
  lexer.expect(".");
  return true;
}

void skip_default(Lexer& lexer) {
  if (lexer.at("[")) {
    lexer.list("[", "]", [&] { skip_default(lexer); });
    return;
  }
  do lexer.next();
  while (!lexer.at(",") && !lexer.at(")") && !lexer.at("]") && !lexer.at(TokenKind::End));
}

void read_parameters(Lexer& lexer, Schema& schema) {
  bool is_keyword_only = false;
  lexer.list("(", ")", [&] {
    if (lexer.accept("*")) {
      is_keyword_only = true;
    } else if (accept_ellipsis(lexer)) {
      schema.is_variadic = true;
    } else {
      Type type = read_type(lexer);
      const std::string name(lexer.at(TokenKind::Number) ? lexer.next().text
                                                         : lexer.expect(TokenKind::Word).text);
      schema.parameters.push_back({name, std::move(type), is_keyword_only});
      if (lexer.accept("=")) skip_default(lexer);
    }
  });
}

void read_result(Lexer& lexer, Schema& schema) {
  schema.results.push_back(accept_ellipsis(lexer) ? Type() : read_type(lexer));
  if (lexer.at(TokenKind::Word)) lexer.next();  // Its name.
}

}  // namespace

bool Schema::takes(std::span<const Type* const> operands) const {
  if (operands.size() < parameters.size()) return false;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!accepts(parameters[i].type, *operands[i])) return false;
  }
  return is_variadic || operands.size() == parameters.size();
}

Schema parse_schema(std::string_view text) {
  Lexer lexer(text);
  Schema schema;
  const std::string_view name = lexer.expect(TokenKind::Word).text;
  const size_t dot = name.find('.');
  schema.name = name.substr(0, dot);
  if (dot != std::string_view::npos) schema.overload = name.substr(dot + 1);
  read_parameters(lexer, schema);
  lexer.expect("->");
  if (lexer.at("(")) {
    lexer.list("(", ")", [&] { read_result(lexer, schema); });
  } else {
    read_result(lexer, schema);
  }
  lexer.expect(TokenKind::End);
  return schema;
}

}  // namespace spotweld::torchscript
