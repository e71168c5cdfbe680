#include "spotweld/pt2/expressions.h"

#include <algorithm>
#include <charconv>

#include "spotweld/ops/size_arithmetic.h"

namespace spotweld::pt2 {
namespace {

constexpr int kMostNesting = 100;

struct Operator {
  std::string_view spelling;
  std::string_view function;
  int precedence;
};

constexpr int kNot = 3;
constexpr int kSign = 11;
// One that begins another comes after it.
constexpr Operator kOperators[] = {
    {"or", "or_", 1}, {"and", "and_", 2}, {"<<", "lshift", 8},    {">>", "rshift", 8},
    {"==", "eq", 4},  {"!=", "ne", 4},    {"<=", "le", 4},        {">=", "ge", 4},
    {"<", "lt", 4},   {">", "gt", 4},     {"|", "or_", 5},        {"^", "xor", 6},
    {"&", "and_", 7}, {"+", "add", 9},    {"-", "sub", 9},        {"**", "pow", 12},
    {"*", "mul", 10}, {"%", "mod", 10},   {"//", "floordiv", 10}, {"/", "truediv", 10}};
constexpr int kComparison = 4;

/// Ours for a function of Python, of PyTorch or of SymPy.
std::string_view function_for(std::string_view name) {
  static const std::map<std::string_view, std::string_view> sympy{
      {"Integer", "int"},       {"Add", "add"},           {"Mul", "mul"},      {"Pow", "pow"},
      {"PowByNatural", "pow"},  {"Max", "max"},           {"Min", "min"},      {"Mod", "mod"},
      {"FloorDiv", "floordiv"}, {"CleanDiv", "floordiv"}, {"PythonMod", "mod"}};
  if (const auto found = sympy.find(name); found != sympy.end()) return found->second;
  for (const std::string_view prefix : {"math.", "torch.", "_", "sym_"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return name;
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_in_word(char c) { return is_digit(c) || c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z'); }

class Parser {
 public:
  Parser(std::string_view text, const Names& names, Recording& recording)
      : whole_(text), rest_(text), names_(names), recording_(recording) {}

  Operand run() {
    Operand value = conditional();
    if (!at("") || !rest_.empty()) refuse();
    return value;
  }

 private:
  [[noreturn]] void refuse() const {
    fail(ErrorKind::Unsupported, "cannot evaluate the expression {:.200}", whole_);
  }

  bool at(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    return token.empty() || !is_in_word(token.back()) || rest_.size() == token.size() ||
           !is_in_word(rest_[token.size()]);
  }

  bool accept(std::string_view token) {
    if (!at(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse();
  }

  std::string take_while(bool (*belongs)(char)) {
    at("");
    std::string taken(rest_.begin(), std::ranges::find_if_not(rest_, belongs));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string quoted() {
    expect("'");
    std::string text = take_while([](char c) { return c != '\''; });
    expect("'");
    return text;
  }

  Operand apply(std::string_view function, Operand::List operands) {
    return record_number(function, std::move(operands), recording_);
  }

  Operand conditional() {
    Operand value = binary(1);
    if (!accept("if")) return value;
    Operand condition = binary(1);
    expect("else");
    return apply("ite", {condition, value, nested([&] { return conditional(); })});
  }

  template <typename Parse>
  Operand nested(Parse parse) {
    if (++depth_ > kMostNesting) refuse();
    Operand value = parse();
    --depth_;
    return value;
  }

  Operand binary(int least) {
    Operand left = nested([&] { return unary(); });
    std::optional<Operand> compared;  // In `a < b < c`, b.
    for (;;) {
      const auto* op = std::ranges::find_if(kOperators, [&](auto& x) { return at(x.spelling); });
      if (op == std::end(kOperators) || op->precedence < least) return left;
      expect(op->spelling);
      const Operand right =
          nested([&] { return binary(op->function == "pow" ? kSign : op->precedence + 1); });
      const bool compares = op->precedence == kComparison;
      left = compares && compared ? apply("and_", {left, apply(op->function, {*compared, right})})
                                  : apply(op->function, {left, right});
      compared = compares ? std::optional(right) : std::nullopt;
    }
  }

  Operand unary() {
    if (accept("not")) return apply("not", {binary(kNot)});
    if (accept("-")) return apply("neg", {binary(kSign)});
    if (accept("(")) {
      Operand value = conditional();
      expect(")");
      return value;
    }
    if (!rest_.empty() && is_digit(rest_[0])) return {number()};
    if (accept("True")) return {Scalar(true)};
    if (accept("False")) return {Scalar(false)};
    if (accept("L") && names_.input) return input();
    return call(take_while([](char c) { return is_in_word(c) || c == '.'; }));
  }

  Scalar number() {
    const char* const end = rest_.data() + rest_.size();
    int64_t whole = 0;
    double real = 0;
    const auto as_whole = std::from_chars(rest_.data(), end, whole);
    const auto as_real = std::from_chars(rest_.data(), end, real);
    if (as_real.ec != std::errc()) refuse();
    rest_ = {as_real.ptr, end};
    return as_whole.ec == std::errc() && as_whole.ptr == as_real.ptr ? Scalar(whole) : Scalar(real);
  }

  Operand call(const std::string& name) {
    expect("(");
    if (name == "Symbol" && names_.symbol) {
      const std::string symbol = quoted();
      take_while([](char c) { return c != ')'; });
      expect(")");
      return names_.symbol(symbol);
    }
    const std::string_view function = function_for(name);
    if (!ops::is_number_function(function)) refuse();
    Operand::List operands;
    do operands.push_back(conditional());
    while (accept(","));
    expect(")");
    if (function == "ite" || operands.size() == 1) return apply(function, std::move(operands));
    Operand value = operands[0];
    for (size_t i = 1; i < operands.size(); ++i) value = apply(function, {value, operands[i]});
    return value;
  }

  Operand input() {
    std::string path;
    for (;;) {
      std::string step;
      if (accept("[")) {
        step = at("'") ? quoted() : take_while(is_digit);
        expect("]");
      } else if (accept(".")) {
        step = take_while(is_in_word);
        if (accept("()")) return measure(step, names_.input(path));
      } else {
        return names_.input(path);
      }
      path += (path.empty() ? "" : ".") + step;
    }
  }

  Operand measure(const std::string& question, const Operand& tensor) {
    Operand dim;
    if (question == "size" || question == "stride") {
      expect("[");
      dim = conditional();
      expect("]");
    } else if (question != "numel" && question != "storage_offset") {
      refuse();
    }
    return {recording_.add(ops::kMeasureOp, {{question}, tensor, dim})};
  }

  std::string_view whole_;
  std::string_view rest_;
  const Names& names_;
  Recording& recording_;
  int depth_ = 0;
};

}  // namespace

Operand record_expression(std::string_view text, const Names& names, Recording& recording) {
  return Parser(text, names, recording).run();
}

Operand record_number(std::string_view function, Operand::List operands, Recording& recording) {
  operands.insert(operands.begin(), Operand{std::string(function)});
  operands.resize(4);
  return {recording.add(ops::kNumberOp, std::move(operands))};
}

}  // namespace spotweld::pt2
