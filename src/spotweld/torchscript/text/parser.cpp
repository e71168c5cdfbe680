#include "spotweld/torchscript/text/parser.h"

#include <unordered_map>

namespace spotweld::torchscript {
namespace {

using text::Lexer;
using text::Token;
using text::TokenKind;

bool is_integer(std::string_view text) {
  return text.find_first_not_of("-0123456789") == std::string_view::npos;
}

/// " /home/me/model.py:41:8" gives "model.py:41", and any other comment nothing.
std::string location_in(std::string_view comment) {
  comment = comment.substr(0, comment.find_last_not_of(" \t") + 1);
  const size_t column = comment.rfind(':');
  if (column == std::string_view::npos || column == 0) return {};
  const size_t line = comment.rfind(':', column - 1);
  if (line == std::string_view::npos || !is_integer(comment.substr(column + 1)) ||
      !is_integer(comment.substr(line + 1, column - line - 1))) {
    return {};
  }
  const size_t folder = comment.find_last_of("/\\", line);
  const size_t start = folder == std::string_view::npos ? comment.find_first_not_of(" \t")  //
                                                        : folder + 1;
  return std::string(comment.substr(start, column - start));
}

/// Literals do not show their type: `1` may be a bool or a float, and `"cpu"` a device.
Value typed(Value value, const Type& type) {
  const auto number = value.number();
  if (number && type.kind == TypeKind::Bool) return number->as_bool();
  if (number && type.kind == TypeKind::Float) return number->as_double();
  if (value.as<String>() && type.kind == TypeKind::Device) return Device{*value.as<String>()};
  if (Container* container = value.container(); container != nullptr && !type.elements.empty()) {
    for (size_t i = 0; i < container->items.size(); ++i) {
      const size_t last = type.elements.size() - 1;
      const Type& element = type.elements[container->has_keys() ? last : std::min(i, last)];
      container->items[i] = typed(std::move(container->items[i]), element.required());
    }
  }
  return value;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : lexer_(text) {}

  Graph parse() && {
    graph_.body = function();
    // The bodies of TorchScript's own fusion groups, which nothing here runs.
    while (lexer_.accept("with")) {
      lexer_.expect(TokenKind::Word);
      lexer_.expect("=");
      function();
    }
    lexer_.expect(TokenKind::End);
    return std::move(graph_);
  }

 private:
  Block function() {
    lexer_.expect("graph");
    return block("return");
  }

  /// From the parameters to the results, which follow `terminator`.
  Block block(std::string_view terminator) {
    const size_t outer = visible_.size();
    Block block;
    lexer_.list("(", ")", [&] { block.parameters.push_back(define(declaration())); });
    lexer_.expect(":");
    while (!lexer_.accept(terminator)) {
      if (!lexer_.at(TokenKind::Name) && !lexer_.at("=")) {
        lexer_.unexpected(fmt::format("a node or {}", text::quoted(terminator)));
      }
      block.nodes.push_back(node());
    }
    block.results = uses();
    for (; visible_.size() > outer; visible_.pop_back()) variables_.erase(visible_.back());
    return block;
  }

  Node node() {
    std::vector<Declaration> outputs;
    if (!lexer_.at("=")) {
      do outputs.push_back(declaration());
      while (lexer_.accept(","));
    }
    lexer_.expect("=");
    Node node;
    node.position = lexer_.peek().position;
    if (lexer_.accept("^")) {
      node.kind = "prim::PythonOp";
      while (!lexer_.at("(") && !lexer_.at("[")) skip_token("a Python function's operands");
    } else {
      node.kind = lexer_.expect(TokenKind::Word).text;
    }
    if (lexer_.at("[")) lexer_.list("[", "]", [&] { attribute(node); });
    if (node.kind == "prim::PythonOp") skip_token("a Python function's constants");
    node.inputs = uses();
    if (lexer_.accept(",")) {
      lexer_.expect("scope");
      if (!lexer_.at(":")) lexer_.expect(":");
      lexer_.skip_line();
    }
    node.location = location_in(lexer_.comment());
    while (lexer_.accept(fmt::format("block{}", node.blocks.size()))) {
      lexer_.nested([&] { node.blocks.push_back(block("->")); });
    }
    if (const auto value = node.attributes.find("value");
        value != node.attributes.end() && value->second && outputs.size() == 1) {
      value->second = typed(*value->second, outputs[0].type.required());
    }
    for (Declaration& output : outputs) node.outputs.push_back(define(std::move(output)));
    return node;
  }

  void attribute(Node& node) {
    const Token name = lexer_.expect(TokenKind::Word);
    lexer_.expect("=");
    if (!node.attributes.emplace(name.text, literal("]")).second) {
      text::fail_at(name.position, fmt::format("the attribute {} is repeated", name.text));
    }
  }

  /// Reads up to a comma or `close`. Gives nothing for a tensor, a type, or the like.
  std::optional<Value> literal(std::string_view close) {
    std::optional<Value> value = simple_literal();
    while (!lexer_.at(",") && !lexer_.at(":") && !lexer_.at(close)) {
      skip_token(text::quoted(close));
      value.reset();
    }
    return value;
  }

  std::optional<Value> simple_literal() {
    if (lexer_.at(TokenKind::String)) return make_string(lexer_.string());
    if (lexer_.accept("None")) return Value();
    if (lexer_.at("True") || lexer_.at("False")) return lexer_.next().text == "True";
    if (lexer_.at(TokenKind::Number) || lexer_.at("inf") || lexer_.at("nan")) {
      const std::string_view text = lexer_.peek().text;
      if (text.ends_with('j')) return std::nullopt;
      return is_integer(text) ? Value(lexer_.integer()) : Value(lexer_.real());
    }
    if (lexer_.at("[")) return container(ContainerKind::List, "[", "]");
    if (lexer_.at("(")) return container(ContainerKind::Tuple, "(", ")");
    if (lexer_.at("{")) return container(ContainerKind::Dict, "{", "}");
    if (lexer_.accept("annotate")) {  // annotate(List[int], [])
      const auto pair = container(ContainerKind::Tuple, "(", ")", 1);
      if (pair && pair->container()->items.size() == 1) return pair->container()->items[0];
    }
    return std::nullopt;
  }

  /// Drops the first `ignored` items. `{2}` is how a 0-d tensor prints, and gives its number.
  std::optional<Value> container(ContainerKind kind, std::string_view open, std::string_view close,
                                 int ignored = 0) {
    std::optional<Value> whole = make_container(kind, {});
    lexer_.list(open, close, [&] {
      if (lexer_.at(close)) return;  // (1,)
      const std::optional<Value> first = literal(close);
      const bool is_pair = lexer_.accept(":");
      const std::optional<Value> item = is_pair ? literal(close) : first;
      if (ignored-- > 0) return;
      if (!whole || whole->container() == nullptr || !first || !item) {
        whole.reset();
      } else if (kind != ContainerKind::Dict) {
        whole->container()->items.push_back(*item);
      } else if (is_pair) {
        whole->container()->set(*first, *item);
      } else {
        whole = item;
      }
    });
    return whole;
  }

  /// An opening bracket takes all that it holds with it.
  void skip_token(std::string_view wanted) {
    constexpr std::string_view kOpen = "([{";
    constexpr std::string_view kClose = ")]}";
    const std::string_view text = lexer_.peek().text;
    if (lexer_.at(TokenKind::End) || lexer_.at(TokenKind::Name) ||
        kClose.find(text[0]) != std::string_view::npos) {
      lexer_.unexpected(wanted);
    }
    const size_t bracket = kOpen.find(text[0]);
    lexer_.next();
    if (bracket == std::string_view::npos) return;
    const std::string_view close = kClose.substr(bracket, 1);
    lexer_.nested([&] {
      while (!lexer_.accept(close)) skip_token(text::quoted(close));
    });
  }

  struct Declaration {
    Token name;
    Type type;
  };

  Declaration declaration() {
    const Token name = lexer_.expect(TokenKind::Name);
    lexer_.expect(":");
    return {name, read_type(lexer_)};
  }

  int define(Declaration declaration) {
    const std::string_view name = declaration.name.text;
    const int id = graph_.variables.add({std::string(name.substr(1)), std::move(declaration.type)});
    if (!variables_.emplace(name, id).second) {
      text::fail_at(declaration.name.position, fmt::format("{} is defined twice", name));
    }
    visible_.push_back(name);
    return id;
  }

  std::vector<int> uses() {
    std::vector<int> ids;
    lexer_.list("(", ")", [&] {
      const Token name = lexer_.expect(TokenKind::Name);
      const auto found = variables_.find(name.text);
      if (found == variables_.end()) {
        text::fail_at(name.position, fmt::format("{} is not defined here", name.text));
      }
      ids.push_back(found->second);
    });
    return ids;
  }

  Lexer lexer_;
  Graph graph_;
  std::unordered_map<std::string_view, int> variables_;
  std::vector<std::string_view> visible_;  // In the order of definition.
};

}  // namespace

Graph parse_graph(std::string_view text) { return Parser(text).parse(); }

}  // namespace spotweld::torchscript
