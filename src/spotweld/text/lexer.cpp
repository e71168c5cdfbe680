#include "spotweld/text/lexer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

namespace spotweld::text {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kEscapes = "abfnrtv\\\"'";
constexpr std::string_view kEscaped = "\a\b\f\n\r\t\v\\\"'";

bool is_one_of(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_ascii(char c) { return static_cast<unsigned char>(c) < 0x80; }
bool is_control(char c) { return is_ascii(c) && (c < ' ' || c == '\x7F'); }
bool is_continuation(char c) { return (static_cast<unsigned char>(c) & 0xC0) == 0x80; }
bool ends_line(char c) { return c == '\n' || c == '\r'; }

bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || !is_ascii(c);
}

/// UTF-16 and UTF-32 start with their byte order mark, or spell the first two letters with zeros.
bool is_wide(std::string_view text) {
  return text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
         std::ranges::count(text.substr(0, 4), '\0') >= 2;
}

bool continues_word(char c) { return is_letter(c) || is_digit(c) || c == '.'; }

/// TorchScript names values after submodules, whose names are free text.
bool continues_name(char c) { return !is_control(c) && !is_one_of(c, " ,:=()[]{}#%\""); }

/// Where char is signed, TorchScript writes a byte above 127 with digits that count down from '0'.
std::optional<char> octal_byte(std::string_view digits) {
  int value = 0;
  for (const char digit : digits) {
    if (digit < '0' - 7 || digit > '7') return std::nullopt;
    value = value * 8 + (digit - '0');
  }
  if (digits.size() != 3 || value < -128 || value > 255) return std::nullopt;
  return static_cast<char>(value);
}

/// Short and printable, whatever the token holds.
std::string describe(const Token& token) {
  constexpr size_t kShown = 40;
  if (token.kind == TokenKind::End) return "the end of the text";
  return quoted(token.text.substr(0, kShown)) + (token.text.size() > kShown ? "..." : "");
}

template <typename Number>
Number take_number(Lexer& lexer, std::string_view wanted) {
  const std::string_view text = lexer.peek().text;
  const char* const end = text.data() + text.size();
  Number value{};
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (stop != end || error == std::errc::invalid_argument) lexer.unexpected(wanted);
  if (error != std::errc()) {
    fail_at(lexer.peek().position, describe(lexer.peek()) + " does not fit in 64 bits");
  }
  lexer.next();
  return value;
}

}  // namespace

void fail_at(Position position, std::string_view message) {
  fail(ErrorKind::Value, "line {}, column {}: {}", position.line, position.column, message);
}

Lexer::Lexer(std::string_view text) : rest_(text) {
  if (text.size() > kMaxBytes) {
    fail(ErrorKind::Value, "the text has {} bytes; the limit is {}", text.size(), kMaxBytes);
  }
  if (is_wide(text)) {
    fail_at(position_, "the text is binary, or in UTF-16 or UTF-32. Save it as UTF-8");
  }
  if (rest_.starts_with(kByteOrderMark)) rest_.remove_prefix(kByteOrderMark.size());
  next();
}

Token Lexer::next() {
  const Token taken = ahead_;
  skip_blanks();
  const std::string_view start = rest_;
  ahead_.position = position_;
  ahead_.kind = scan();
  ahead_.text = start.substr(0, start.size() - rest_.size());
  return taken;
}

bool Lexer::accept(std::string_view text) {
  if (!at(text)) return false;
  next();
  return true;
}

void Lexer::expect(std::string_view text) {
  if (!accept(text)) unexpected(quoted(text));
}

Token Lexer::expect(TokenKind kind) {
  constexpr std::array kWanted{"a word",   "a name such as %1", "a number",
                               "a string", "punctuation",       "the end of the text"};
  if (!at(kind)) unexpected(kWanted.at(static_cast<size_t>(kind)));
  return next();
}

int64_t Lexer::integer() { return take_number<int64_t>(*this, "an integer"); }

double Lexer::real() { return take_number<double>(*this, "a number"); }

std::string Lexer::string() {
  const Token token = expect(TokenKind::String);
  std::string_view rest = token.text.substr(1, token.text.size() - 2);
  std::string bytes;
  while (!rest.empty()) {
    size_t length = 1;
    if (rest[0] != '\\') {
      bytes += rest[0];
    } else if (const size_t simple = kEscapes.find(rest[1]); simple != std::string_view::npos) {
      bytes += kEscaped[simple];
      length = 2;
    } else if (const auto byte = octal_byte(rest.substr(1, 3))) {
      bytes += *byte;
      length = 4;
    } else {
      fail_at(token.position, "this string has the unknown escape " + quoted(rest.substr(0, 2)));
    }
    rest.remove_prefix(length);
  }
  return bytes;
}

void Lexer::skip_line() {
  while (!rest_.empty() && !is_one_of(rest_[0], "#\n\r")) advance();
  next();
}

void Lexer::unexpected(std::string_view wanted) const {
  fail_at(ahead_.position, fmt::format("expected {}, but found {}", wanted, describe(ahead_)));
}

void Lexer::descend() {
  if (++depth_ > kMaxNesting) {
    fail_at(ahead_.position, fmt::format("nesting is deeper than the limit of {}", kMaxNesting));
  }
}

char Lexer::char_at(size_t ahead) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

void Lexer::advance() {
  const char c = rest_[0];
  rest_.remove_prefix(1);
  if (ends_line(c) && !(c == '\r' && char_at(0) == '\n')) {
    position_ = {position_.line + 1, 1};
  } else if (!is_continuation(c)) {
    ++position_.column;
  }
}

void Lexer::skip_blanks() {
  const int line = position_.line;
  comment_ = {};
  while (is_one_of(char_at(0), " \t\n\r\f\v#")) {
    if (rest_[0] != '#') {
      advance();
      continue;
    }
    const std::string_view comment = rest_.substr(0, rest_.find_first_of("\n\r"));
    if (position_.line == line) comment_ = comment.substr(1);
    for (size_t i = 0; i < comment.size(); ++i) advance();
  }
}

TokenKind Lexer::scan() {
  if (rest_.empty()) return TokenKind::End;
  const char first = rest_[0];
  if (is_control(first)) fail_at(position_, "unexpected character " + quoted(rest_.substr(0, 1)));
  if (first == '"') {
    scan_string();
    return TokenKind::String;
  }
  advance();
  if (first == '%' && continues_name(char_at(0))) {
    while (continues_name(char_at(0))) advance();
    return TokenKind::Name;
  }
  if (is_letter(first)) {
    while (continues_word(char_at(0)) || (rest_.starts_with("::") && is_letter(char_at(2)))) {
      if (rest_[0] == ':') advance();
      advance();
    }
    return TokenKind::Word;
  }
  if (is_digit(first) || (first == '-' && continues_word(char_at(0)))) {
    for (char last = first;
         continues_word(char_at(0)) || (is_one_of(last, "eE") && is_one_of(char_at(0), "+-"));) {
      last = rest_[0];
      advance();
    }
    return TokenKind::Number;
  }
  if (first == '-' && char_at(0) == '>') advance();
  return TokenKind::Symbol;
}

void Lexer::scan_string() {
  const Position start = position_;
  advance();
  for (bool escaped = false; escaped || char_at(0) != '"'; advance()) {
    if (rest_.empty() || ends_line(rest_[0])) fail_at(start, "this string does not end");
    escaped = !escaped && rest_[0] == '\\';
  }
  advance();
}

std::string quoted(std::string_view bytes) {
  std::string text = "\"";
  for (const char c : bytes) {
    if (const size_t simple = kEscaped.find(c); simple != std::string_view::npos && c != '\'') {
      text += {'\\', kEscapes[simple]};
    } else if (is_control(c) || !is_ascii(c)) {
      text += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
    } else {
      text += c;
    }
  }
  return text + '"';
}

}  // namespace spotweld::text
