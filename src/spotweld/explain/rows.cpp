#include "spotweld/explain/rows.h"

#include <algorithm>
#include <map>
#include <utility>

namespace spotweld::explain {
namespace {

constexpr size_t kMostWires = 8;

/// Where a step is drawn.
struct Seat {
  int row;
  int fold = -1;
  int copy = 0;
};

Table<Seat> seat_steps(const Table<Vertex>& steps, Table<Row>& rows) {
  Table<Seat> seats;
  const auto seat_alone_until = [&](int end) {
    while (seats.count() < end) seats.add({rows.add({&steps[seats.count()]})});
  };
  for (const Fold& fold : find_folds(steps)) {
    seat_alone_until(fold.first);
    const int top = rows.count();
    for (int at = 0; at < fold.length; ++at)
      rows.add({&steps[fold.first + at], {}, fold.copies, at == 0, at == fold.length - 1});
    for (int at = 0; at < fold.length * fold.copies; ++at)
      seats.add({top + at % fold.length, fold.first, at / fold.length});
  }
  seat_alone_until(steps.count());
  return seats;
}

void add_reason(Wire& wire, const std::string& reason) {
  if (!reason.empty() && std::ranges::count(wire.reasons, reason) == 0)
    wire.reasons.push_back(reason);
}

/// One wire for each product.
void add_wires(const Table<Vertex>& steps, const Table<Seat>& seats, Table<Row>& rows) {
  for (int id = 0; id < steps.count(); ++id) {
    const Seat from = seats[id];
    std::vector<Wire>& wires = rows[from.row].wires;
    for (size_t i = 0; i < steps[id].products.size(); ++i) {
      const Product& product = steps[id].products[i];
      if (from.copy == 0) wires.push_back({{product.label}});
      if (product.readers.empty()) add_reason(wires[i], product.purpose);
      for (const Reader& reader : product.readers) {
        const Seat to = seats[reader.step];
        if (from.fold >= 0 && from.fold == to.fold && from.copy != to.copy) {
          add_reason(wires[i], "feeds the next repeat");
          continue;
        }
        wires[i].readers.insert(to.row);
        add_reason(wires[i], reader.reason);
      }
    }
  }
}

void join(Wire& into, const Wire& other) {
  into.labels.insert(into.labels.end(), other.labels.begin(), other.labels.end());
  into.readers.insert(other.readers.begin(), other.readers.end());
  for (const std::string& reason : other.reasons) add_reason(into, reason);
}

/// Joins wires that go the same way. Those that turn off come first, so as to cross no others.
void bundle(std::vector<Wire>& wires, int row) {
  std::vector<Wire> bundles;
  for (Wire& wire : wires) {
    const auto same = std::ranges::find(bundles, wire.readers, &Wire::readers);
    if (same != bundles.end()) {
      join(*same, wire);
    } else if (bundles.size() == kMostWires) {
      join(bundles.back(), wire);
    } else {
      bundles.push_back(std::move(wire));
    }
  }
  std::ranges::stable_sort(bundles, {}, [&](const Wire& wire) {
    if (wire.readers.empty()) return std::pair(2, 0);
    return std::pair(wire.readers.contains(row + 1) ? 1 : 0, -*wire.readers.rbegin());
  });
  wires = std::move(bundles);
}

/// Short wires get the inner lanes. In halves of a row, a wire leaves after its writer's box, and
/// ends at its last reader's.
void assign_lanes(Table<Row>& rows) {
  struct Span {
    int from;
    int to;
    Wire* wire;
  };
  std::vector<Span> spans;
  for (int row = 0; row < rows.count(); ++row) {
    for (Wire& wire : rows[row].wires) {
      if (!wire.readers.empty() && *wire.readers.rbegin() > row + 1)
        spans.push_back({2 * row + 1, 2 * *wire.readers.rbegin(), &wire});
    }
  }
  std::ranges::stable_sort(spans, {}, [](const Span& span) { return span.to - span.from; });
  Table<std::map<int, int>> lanes;  // Each holds its spans' beginnings, by their ends.
  for (const Span& span : spans) {
    const auto has_room = [&](const std::map<int, int>& taken) {
      const auto next = taken.lower_bound(span.from);
      return next == taken.end() || next->second > span.to;
    };
    const auto lane = static_cast<int>(std::ranges::find_if(lanes, has_room) - lanes.begin());
    if (lane == lanes.count()) lanes.add({});
    lanes[lane].emplace(span.to, span.from);
    span.wire->lane = lane;
  }
}

}  // namespace

Table<Row> arrange(const Table<Vertex>& steps) {
  Table<Row> rows;
  const Table<Seat> seats = seat_steps(steps, rows);
  add_wires(steps, seats, rows);
  for (int row = 0; row < rows.count(); ++row) bundle(rows[row].wires, row);
  assign_lanes(rows);
  return rows;
}

}  // namespace spotweld::explain
