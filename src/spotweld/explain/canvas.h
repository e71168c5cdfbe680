#pragma once
#include <cstdint>
#include <string>
#include <string_view>

namespace spotweld::explain {

/// What something is painted with. Each has a colour for light pages, and one for dark.
enum class Paint : uint8_t {
  Page,
  Ink,
  Faint,
  Wire,
  Kernel,
  KernelEdge,
  Host,
  HostEdge,
  Gain,
  Why
};

/// The font is monospaced, so that text can be measured without it.
constexpr double kCharacterWidth = 7.25;

/// In characters of ordinary width.
int columns_of(std::string_view text);
/// Ends with an ellipsis if it has to be cut.
std::string shortened(std::string_view text, int columns);

struct Point {
  double x;
  double y;
};

/// Writes SVG that can stand in an HTML page beside others: it has no ids, and its style is scoped.
/// Any bytes are safe as text.
class Canvas {
 public:
  enum class Font : uint8_t { Plain, Bold, RightAligned };

  void box(Point corner, Point size, Paint fill, Paint edge, bool is_dashed = false);
  /// `at` is on the baseline.
  void text(Point at, std::string_view text, Paint paint, Font font = Font::Plain);
  /// `path` is in SVG's syntax.
  void wire(std::string_view path);
  void dot(Point centre);
  /// `direction` has length 1.
  void arrowhead(Point tip, Point direction);
  void append(const Canvas& other) { body_ += other.body_; }

  std::string finish(Point size, std::string_view description) const;

 private:
  std::string body_;
};

}  // namespace spotweld::explain
