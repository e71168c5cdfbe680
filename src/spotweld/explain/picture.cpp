#include "spotweld/explain/picture.h"

#include <algorithm>
#include <array>
#include <utility>

#include "spotweld/explain/canvas.h"
#include "spotweld/explain/rows.h"

namespace spotweld::explain {
namespace {

using Font = Canvas::Font;
using Kind = Vertex::Kind;

constexpr double kMargin = 16;
constexpr double kPadding = 10;
constexpr int kColumns = 88;  // Of text inside a box.
constexpr double kBoxWidth = kColumns * kCharacterWidth + 2 * kPadding;
constexpr double kLine = 16;
constexpr double kTitleHeight = 26;
constexpr double kChipLine = 22;
constexpr int kMostChipLines = 6;
constexpr double kWirePitch = 11;
constexpr double kWidestLanes = 240;
constexpr double kFramePadding = 7;

constexpr std::string_view kTimes = "\xc3\x97";

std::string bytes_text(int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"kB", "MB", "GB", "TB"};
  auto amount = static_cast<double>(bytes) / 1000;
  size_t unit = 0;
  for (; amount >= 999.5 && unit + 1 < kUnits.size(); ++unit) amount /= 1000;
  return fmt::format("{:.{}f} {}", amount, amount < 9.95 ? 1 : 0, kUnits.at(unit));
}

double width_of(std::string_view text) { return columns_of(text) * kCharacterWidth; }

/// Counts neighbours that are equal.
std::vector<std::string> counted(const std::vector<std::string>& words) {
  std::vector<std::string> runs;
  for (auto at = words.begin(); at != words.end();) {
    const auto end = std::find_if(at, words.end(), [&](const auto& word) { return word != *at; });
    runs.push_back(end - at == 1 ? *at : fmt::format("{} {}{}", *at, kTimes, end - at));
    at = end;
  }
  return runs;
}

/// As many as fit, and then how many do not.
std::string listed(const std::vector<std::string>& items, std::string_view between, int columns) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    const std::string longer = (i == 0 ? "" : text + std::string(between)) + items[i];
    const int reserved = i + 1 < items.size() ? 10 : 0;
    if (i > 0 && columns_of(longer) + reserved > columns)
      return fmt::format("{} +{} more", text, items.size() - i);
    text = shortened(longer, columns - reserved);
  }
  return text;
}

std::vector<std::string> wrapped(std::string_view text, size_t most_lines) {
  std::vector<std::string> lines;
  while (columns_of(text) > kColumns && lines.size() + 1 < most_lines) {
    const size_t blank = text.rfind(' ', kColumns);
    if (blank == std::string_view::npos) break;
    lines.emplace_back(text.substr(0, blank));
    text.remove_prefix(blank + 1);
  }
  lines.push_back(shortened(text, kColumns));
  return lines;
}

std::string summary_of(const Table<Vertex>& steps) {
  int64_t saved = 0;
  int64_t left = 0;
  for (const Vertex& step : steps) {
    saved += step.saved_bytes;
    if (step.kind == Kind::HostOp) left += std::ssize(step.ops);
  }
  const auto count = [](int64_t number, std::string_view noun) {
    return fmt::format("{} {}{}", number, noun, number == 1 ? "" : "s");
  };
  return fmt::format("{}, saving {} of memory traffic; {} left to PyTorch",
                     count(std::ranges::count(steps, Kind::Kernel, &Vertex::kind), "kernel"),
                     bytes_text(saved), count(left, "op"));
}

class Painter {
 public:
  explicit Painter(const Table<Vertex>& steps)
      : rows_(arrange(steps)), places_(rows_.count()), summary_(summary_of(steps)) {
    int lanes = 0;
    for (int row = 0; row < rows_.count(); ++row) {
      for (const Wire& wire : rows_[row].wires) {
        lanes = std::max(lanes, wire.lane + 1);
        for (const int reader : wire.readers) {
          if (reader > row + 1) places_[reader].entries.push_back(wire.lane);
        }
      }
    }
    lane_pitch_ = std::min(kWirePitch, kWidestLanes / std::max(lanes, 1));
    left_ = kMargin + kFramePadding + (lanes > 0 ? kWirePitch + lanes * lane_pitch_ : 0);
  }

  std::string run() {
    text_.text({left_, kMargin + 12}, summary_, Paint::Ink, Font::Bold);
    double y = kMargin + 28;
    double frame_top = 0;
    for (int number = 0; number < rows_.count(); ++number) {
      const Row& row = rows_[number];
      if (row.opens_fold) {
        frame_top = y;
        y += kTitleHeight;
        text_.text({left_ + kBoxWidth - kPadding, y - 9},
                   fmt::format("repeats {} times", row.copies), Paint::KernelEdge,
                   Font::RightAligned);
      }
      y = paint_row(row, places_[number], y);
      if (row.closes_fold) {
        frames_.box({left_ - kFramePadding, frame_top},
                    {kBoxWidth + 2 * kFramePadding, y - frame_top - kFramePadding}, Paint::Page,
                    Paint::KernelEdge, true);
        y += kFramePadding;
      }
    }
    for (int row = 0; row < rows_.count(); ++row) {
      for (int i = 0; i < std::ssize(rows_[row].wires); ++i) paint_wire(row, i);
    }
    frames_.append(shapes_);
    frames_.append(text_);
    return frames_.finish({left_ + kBoxWidth + kFramePadding + kMargin, y}, summary_);
  }

 private:
  struct Place {
    double top = 0;
    double bottom = 0;
    std::vector<int> entries;  // The lanes that lead into its side.
  };

  /// Gives the top of the next row.
  double paint_row(const Row& row, Place& place, double top) {
    const Vertex& step = *row.step;
    std::ranges::sort(place.entries);
    const double entries = std::min(9.0 * static_cast<double>(place.entries.size() + 1), 90.0);
    const double height = std::max(paint_contents(step, top), entries);
    place.top = top;
    place.bottom = top + height;
    const auto paint_box = [&](Paint fill, Paint edge) {
      shapes_.box({left_, top}, {kBoxWidth, height}, fill, edge, step.kind == Kind::GraphBreak);
    };
    switch (step.kind) {
      case Kind::Kernel: paint_box(Paint::Kernel, Paint::KernelEdge); break;
      case Kind::HostOp: paint_box(Paint::Host, Paint::HostEdge); break;
      case Kind::GraphBreak: paint_box(Paint::Page, Paint::Why); break;
      default: paint_box(Paint::Page, Paint::HostEdge);
    }

    const auto wires = static_cast<int>(row.wires.size());
    const double x = wire_x(wires);
    const auto room = static_cast<int>((left_ + kBoxWidth - x) / kCharacterWidth);
    for (int i = 0; i < wires; ++i) {
      const Wire& wire = row.wires[i];
      const int wanted = wire.reasons.empty() ? 0 : columns_of(wire.reasons[0]) + 2;
      const std::string label = listed(counted(wire.labels), ", ", std::max(room - wanted, 32));
      const double y = wire_y(place, i) + 4;
      text_.text({x, y}, label, Paint::Ink);
      text_.text({x + width_of(label) + 2 * kCharacterWidth, y},
                 listed(wire.reasons, "; ", room - columns_of(label) - 2), Paint::Why);
    }
    return place.bottom + wires * kLine + 15;
  }

  /// Gives the height that they take.
  double paint_contents(const Vertex& step, double top) {
    const Point start{left_ + kPadding, top + 17};
    const Point end{left_ + kBoxWidth - kPadding, start.y};
    const auto paint_title = [&](const std::string& title) {
      const std::string weights =
          step.weight_bytes > 0 ? bytes_text(step.weight_bytes) + " of weights" : "";
      text_.text(start, title, Paint::Ink, Font::Bold);
      text_.text({start.x + width_of(title) + 2 * kCharacterWidth, start.y}, weights, Paint::Faint);
      return columns_of(title) + columns_of(weights) + 4;
    };
    const auto paint_reason = [&](int used, const std::string& reason) {
      if (used + columns_of(reason) <= kColumns) {
        text_.text(end, reason, Paint::Faint, Font::RightAligned);
        return kTitleHeight;
      }
      double below = 0;
      for (const std::string& line : wrapped(reason, 3))
        text_.text({start.x, start.y + (below += kLine)}, line, Paint::Faint);
      return kTitleHeight + below;
    };
    switch (step.kind) {
      case Kind::Inputs: return paint_reason(paint_title("inputs"), "");
      case Kind::Outputs: return paint_reason(paint_title("outputs"), "");
      case Kind::GraphBreak:
        return paint_reason(paint_title("graph break"), "Python runs what Dynamo cannot trace");
      case Kind::HostOp: return paint_reason(paint_title(shortened(step.title, 60)), step.reason);
      case Kind::Kernel: break;
    }
    paint_title(step.title + " kernel");
    if (step.saved_bytes > 0)
      text_.text(end, "saves " + bytes_text(step.saved_bytes), Paint::Gain, Font::RightAligned);
    return kTitleHeight + paint_ops(counted(step.ops), top + kTitleHeight);
  }

  double paint_ops(const std::vector<std::string>& ops, double top) {
    int line = 0;
    int column = 0;
    for (size_t i = 0; i < ops.size(); ++i) {
      const std::string op = shortened(ops[i], 60);
      const int columns = columns_of(op) + 2;
      const bool is_last_line = line + 1 == kMostChipLines;
      const bool fits = column + columns <= kColumns - (is_last_line ? 12 : 0);
      if (!fits && !is_last_line) {
        ++line;
        column = 0;
      }
      const Point corner{left_ + kPadding + column * kCharacterWidth, top + line * kChipLine};
      const Point start{corner.x + 0.7 * kCharacterWidth, corner.y + 13};
      if (!fits && is_last_line) {
        text_.text(start, fmt::format("+{} more", ops.size() - i), Paint::Faint);
        break;
      }
      text_.box(corner, {(columns - 0.6) * kCharacterWidth, 18}, Paint::Page, Paint::Page);
      text_.text(start, op, Paint::Ink);
      column += columns;
    }
    return ops.empty() ? 0 : (line + 1) * kChipLine + 4;
  }

  double wire_x(int number) const { return left_ + 16 + number * kWirePitch; }
  static double wire_y(const Place& place, int number) {
    return place.bottom + 11 + number * kLine;
  }

  void paint_wire(int row, int number) {
    const Wire& wire = rows_[row].wires[number];
    const Point dot{wire_x(number), wire_y(places_[row], number)};
    const bool feeds_next = wire.readers.contains(row + 1);
    std::string path = fmt::format("M{:.1f} {:.1f}V{:.1f}", dot.x, places_[row].bottom,
                                   feeds_next ? places_[row + 1].top - 5 : dot.y);
    if (feeds_next) shapes_.arrowhead({dot.x, places_[row + 1].top}, {0, 1});
    // Corners are round, so that they are not taken for crossings.
    const double lane = left_ - kFramePadding - kWirePitch - wire.lane * lane_pitch_;
    double from = dot.y + 6;
    if (wire.lane != Wire::kNoLane)
      path += fmt::format("M{:.1f} {:.1f}H{:.1f}q-6 0-6 6", dot.x, dot.y, lane + 6);
    for (const int reader : wire.readers) {
      if (reader == row + 1) continue;
      const auto& [top, bottom, entries] = places_[reader];
      const auto rank = std::ranges::lower_bound(entries, wire.lane) - entries.begin();
      const double y = top + (bottom - top) * static_cast<double>(rank + 1) /
                                 static_cast<double>(entries.size() + 1);
      path += fmt::format("M{:.1f} {:.1f}V{:.1f}q0 6 6 6H{:.1f}", lane, from, y - 6, left_ - 5);
      shapes_.arrowhead({left_, y}, {1, 0});
      from = y - 6;
    }
    shapes_.wire(path);
    shapes_.dot(dot);
  }

  Table<Row> rows_;
  Table<Place> places_;
  std::string summary_;
  double lane_pitch_;
  double left_;  // Of the boxes.
  // From the back to the front.
  Canvas frames_;
  Canvas shapes_;
  Canvas text_;
};

}  // namespace

std::string draw(const Flow& flow) { return Painter(flow.steps()).run(); }

}  // namespace spotweld::explain
