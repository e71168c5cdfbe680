#include "spotweld/explain/canvas.h"

#include <fmt/core.h>

#include <array>
#include <bit>

namespace spotweld::explain {
namespace {

struct Colours {
  const char* light;
  const char* dark;
};

/// In the order of Paint.
constexpr std::array<Colours, 10> kColours{{{"#ffffff", "#16181d"},
                                            {"#1c2128", "#e6e9ee"},
                                            {"#5b6470", "#a2abb8"},
                                            {"#7a8491", "#8590a0"},
                                            {"#e3efff", "#17304f"},
                                            {"#3b78c8", "#5c9ceb"},
                                            {"#f3f4f6", "#24282f"},
                                            {"#b9bfc8", "#4c5460"},
                                            {"#14692e", "#6fdc8c"},
                                            {"#98500a", "#f0b15c"}}};

int code_of(Paint paint) { return static_cast<int>(paint); }
const char* light(Paint paint) { return kColours.at(static_cast<size_t>(paint)).light; }

/// The attributes serve viewers that have no style sheets, and the class serves dark pages.
std::string filled(Paint paint) {
  return fmt::format(R"(class="f{}" fill="{}")", code_of(paint), light(paint));
}

struct Character {
  std::string_view bytes;
  int columns;
};

/// The first character of UTF-8 text, which is removed. One that XML cannot hold is replaced.
Character take_character(std::string_view& text) {
  constexpr Character kReplacement{"\xef\xbf\xbd", 1};
  constexpr std::array<uint32_t, 5> kLeast{0x20, 0, 0xa0, 0x800, 0x10000};
  const std::string_view rest = text;
  text.remove_prefix(1);
  const auto lead = static_cast<uint8_t>(rest[0]);
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0)
    return lead < 0x20 || lead == 0x7f ? Character{" ", 1} : Character{rest.substr(0, 1), 1};
  if (length == 1 || length > 4 || length > rest.size()) return kReplacement;
  uint32_t code = lead & (0x7fU >> length);
  for (const char next : rest.substr(1, length - 1)) {
    if (std::countl_one(static_cast<uint8_t>(next)) != 1) return kReplacement;
    code = code << 6 | (static_cast<uint8_t>(next) & 0x3fU);
  }
  text.remove_prefix(length - 1);
  const bool is_valid = code >= kLeast.at(length) && code <= 0x10ffff &&
                        (code < 0xd800 || code > 0xdfff) && code != 0xfffe && code != 0xffff;
  constexpr uint32_t kFirstWide = 0x2e80;  // Roughly: East Asian scripts, and emoji.
  return is_valid ? Character{rest.substr(0, length), code >= kFirstWide ? 2 : 1} : kReplacement;
}

std::string escaped(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const std::string_view next = take_character(text).bytes;
    switch (next[0]) {
      case '<': out += "&lt;"; break;
      case '>': out += "&gt;"; break;
      case '&': out += "&amp;"; break;
      case '"': out += "&quot;"; break;
      default: out += next;
    }
  }
  return out;
}

}  // namespace

int columns_of(std::string_view text) {
  int columns = 0;
  while (!text.empty()) columns += take_character(text).columns;
  return columns;
}

std::string shortened(std::string_view text, int columns) {
  if (columns_of(text) <= columns) return std::string(text);
  std::string kept;
  for (Character next = take_character(text); next.columns < columns; next = take_character(text)) {
    kept += next.bytes;
    columns -= next.columns;
  }
  return kept + "\xe2\x80\xa6";
}

void Canvas::box(Point corner, Point size, Paint fill, Paint edge, bool is_dashed) {
  body_ += fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" rx="5" )"
                       R"(class="f{} s{}" fill="{}" stroke="{}"{}/>)"
                       "\n",
                       corner.x, corner.y, size.x, size.y, code_of(fill), code_of(edge),
                       light(fill), light(edge), is_dashed ? R"( stroke-dasharray="5 3")" : "");
}

void Canvas::text(Point at, std::string_view text, Paint paint, Font font) {
  if (text.empty()) return;
  constexpr std::array kFonts{"", R"( font-weight="bold")", R"( text-anchor="end")"};
  body_ += fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}{}>{}</text>\n", at.x, at.y,
                       filled(paint), kFonts.at(static_cast<size_t>(font)), escaped(text));
}

void Canvas::wire(std::string_view path) {
  body_ += fmt::format(
      "<path d=\"{}\" class=\"s{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"1.3\"/>\n", path,
      code_of(Paint::Wire), light(Paint::Wire));
}

void Canvas::dot(Point centre) {
  body_ += fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"2.8\" {}/>\n", centre.x, centre.y,
                       filled(Paint::Wire));
}

void Canvas::arrowhead(Point tip, Point direction) {
  const auto [x, y] = direction;
  body_ += fmt::format("<path d=\"M{:.1f} {:.1f}l{} {}l{} {}z\" {}/>\n", tip.x, tip.y,
                       -7 * x - 3.5 * y, -7 * y - 3.5 * x, 7 * y, 7 * x, filled(Paint::Wire));
}

std::string Canvas::finish(Point size, std::string_view description) const {
  std::string dark;
  for (size_t code = 0; code < kColours.size(); ++code) {
    dark += fmt::format(".spotweld .f{0}{{fill:{1}}}.spotweld .s{0}{{stroke:{1}}}", code,
                        kColours.at(code).dark);
  }
  // It brings its own page, so it can be read even where the theme is not the browser's.
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" class="spotweld" role="img" aria-label="{2}" )"
      R"(width="{0:.0f}" height="{1:.0f}" viewBox="0 0 {0:.0f} {1:.0f}" font-size="12" )"
      R"(font-family="Menlo, Consolas, 'DejaVu Sans Mono', monospace">)"
      "\n<style>@media (prefers-color-scheme: dark){{{3}}}</style>\n"
      "<rect width=\"100%\" height=\"100%\" rx=\"8\" {4}/>\n{5}</svg>\n",
      size.x, size.y, escaped(description), dark, filled(Paint::Page), body_);
}

}  // namespace spotweld::explain
