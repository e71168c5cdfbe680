#include "spotweld/passes/index_space.h"

#include <algorithm>

#include "spotweld/support/error.h"

namespace spotweld {
namespace {

using Kind = IndexSpace::Atom::Kind;

// Past this, divisions stay divisions, which leaves axes for reductions and for the schedule.
constexpr int kMostAxesToSplit = kMaxAxes / 2;

int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

}  // namespace

Index IndexSpace::add_axis(int64_t extent) {
  if (extent == 1) return 0;
  if (axis_count() == kMaxAxes)
    fail(ErrorKind::Unsupported, "a kernel would need over {} loops", kMaxAxes);
  const int id = atoms_.add({Kind::Axis, {0, extent - 1}, axis_set(axis_count())});
  axes_.add(id);
  return Index::of(id);
}

Index IndexSpace::find_axis(int64_t extent, AxisSet taken) {
  for (const int id : axes_) {
    const Atom& axis = atoms_[id];
    if (axis.range.high == extent - 1 &&
        (normalize(axis.axes) & (normalize(taken) | segments_)) == 0) {
      return normalize(Index::of(id));
    }
  }
  return add_axis(extent);
}

Index IndexSpace::add_loaded(int use, AxisSet axes, int64_t size) {
  if (size == 1) return 0;
  return intern(
      {.kind = Kind::Loaded, .range = {0, size - 1}, .axes = axes, .divisor = size, .use = use});
}

Index IndexSpace::add_entry(int begin_use, int end_use, AxisSet axes, int64_t size,
                            int64_t usual_steps) {
  for (int id = 0; id < atoms_.count(); ++id) {
    const Atom& known = atoms_[id];
    if (known.kind == Kind::Entry && known.use == begin_use && known.range.high == size - 1)
      return Index::of(id);
  }
  const AxisSet own = axes_of({add_axis(std::max<int64_t>(usual_steps, 2))});
  segments_ |= own;
  return Index::of(atoms_.add({.kind = Kind::Entry,
                               .range = {0, size - 1},
                               .axes = axes | own,
                               .use = begin_use,
                               .end_use = end_use}));
}

Index IndexSpace::intern(const Atom& atom) {
  for (int id = 0; id < atoms_.count(); ++id) {
    const Atom& known = atoms_[id];
    if (known.kind == atom.kind && known.divisor == atom.divisor && known.use == atom.use &&
        normalize(known.operand) == atom.operand) {
      return Index::of(id);
    }
  }
  return Index::of(atoms_.add(atom));
}

IndexSpace::Division IndexSpace::divide(const Index& index, int64_t divisor) {
  const Index whole = normalize(index);
  Index quotient;
  Index rest = whole.offset();
  for (const Index::Term& term : whole.terms()) {
    const bool divides = term.coefficient % divisor == 0;
    (divides ? quotient : rest)
        .add_term(term.atom, divides ? term.coefficient / divisor : term.coefficient);
  }
  const int64_t carry = floor_div(range_of(rest).low, divisor);
  quotient.add(carry);
  rest.add(-carry * divisor);

  const int64_t highest = range_of(rest).high;
  if (highest < divisor) return {quotient, rest};
  if (split_towards(rest, divisor)) return divide(whole, divisor);
  const AxisSet axes = axes_of({rest});
  return {quotient + intern({Kind::Quotient, {0, highest / divisor}, axes, rest, divisor}),
          intern({Kind::Remainder, {0, divisor - 1}, axes, rest, divisor})};
}

bool IndexSpace::split_towards(const Index& index, int64_t divisor) {
  if (axis_count() >= kMostAxesToSplit) return false;
  for (const Index::Term& term : index.terms()) {
    if (atoms_[term.atom].kind != Kind::Axis || divisor % term.coefficient != 0) continue;
    const int64_t extent = atoms_[term.atom].range.high + 1;
    const int64_t inner = divisor / std::abs(term.coefficient);
    if (extent <= inner || extent % inner != 0) continue;
    const Index outer = add_axis(extent / inner) * inner;
    const Index parts = outer + add_axis(inner);
    atoms_[term.atom].operand = parts;
    split_ |= atoms_[term.atom].axes;
    return true;
  }
  return false;
}

Position IndexSpace::reshape(const Position& position, const Dims& from, const Dims& to) {
  Position result(to.size());
  // Each run of dimensions with as many elements on both sides is reshaped by itself.
  for (size_t in = 0, out = 0; in < from.size();) {
    const size_t first = out;
    Index flat;
    int64_t have = 1;
    int64_t want = 1;
    do {
      if (have <= want) {
        have *= from[in];
        flat = flat * from[in] + (from[in] == 1 ? Index() : position[in]);
        ++in;
      } else {
        want *= to[out++];
      }
    } while (have != want);
    for (size_t d = out; d-- > first;) {
      const Division parts = d == first ? Division{0, flat} : divide(flat, to[d]);
      result[d] = parts.remainder;
      flat = parts.quotient;
    }
  }
  return result;
}

Index IndexSpace::normalize(const Index& index) const {
  if (split_ == 0 && atoms_.size() == axes_.size()) return index;
  const Index leaves = index.substitute([&](int id) {
    const Atom& atom = atoms_[id];
    const bool is_split = atom.kind == Kind::Axis && (atom.axes & split_) != 0;
    return is_split ? normalize(atom.operand) : Index::of(id);
  });
  const std::optional<Index> simpler = recombine(leaves);
  return simpler ? normalize(*simpler) : leaves;
}

std::optional<Index> IndexSpace::recombine(const Index& index) const {
  for (const Index::Term& low : index.terms()) {
    const Atom& remainder = atoms_[low.atom];
    if (remainder.kind != Kind::Remainder) continue;
    // A division makes its two atoms together, the quotient first.
    const Index pair = Index::of(low.atom - 1, remainder.divisor) + Index::of(low.atom);
    if (index.coefficient_of(low.atom - 1) != low.coefficient * remainder.divisor) continue;
    return index + (remainder.operand - pair) * low.coefficient;
  }
  return std::nullopt;
}

AxisSet IndexSpace::normalize(AxisSet axes) const {
  if ((axes & split_) == 0) return axes;
  AxisSet leaves = axes & ~split_;
  for (const AxisId axis : members(axes & split_)) leaves |= axes_of({atoms_[axes_[axis]].operand});
  return leaves;
}

bool IndexSpace::same(const Position& a, const Position& b) const {
  return std::ranges::equal(
      a, b, [&](const Index& x, const Index& y) { return normalize(x) == normalize(y); });
}

Range IndexSpace::range_of(const Index& index) const {
  return normalize(index).range([&](int id) { return atoms_[id].range; });
}

AxisSet IndexSpace::axes_of(const Position& position) const {
  AxisSet axes = 0;
  for (const Index& index : position) {
    for (const Index::Term& term : index.terms()) axes |= atoms_[term.atom].axes;
  }
  return normalize(axes);
}

double IndexSpace::volume(AxisSet axes) const {
  double points = 1;
  for (const AxisId axis : members(normalize(axes))) {
    points *= static_cast<double>(atoms_[axes_[axis]].range.high + 1);
  }
  return points;
}

bool IndexSpace::visits_once(const Position& position, const Dims& sizes) const {
  AxisSet seen = 0;
  for (size_t d = 0; d < sizes.size(); ++d) {
    const Index index = normalize(position[d]);
    Index::Terms digits = index.terms();
    std::ranges::sort(digits, {}, &Index::Term::coefficient);
    int64_t covered = 1;
    for (const Index::Term& digit : digits) {
      const Atom& axis = atoms_[digit.atom];
      if (axis.kind != Kind::Axis || digit.coefficient != covered || (seen & axis.axes) != 0)
        return false;
      covered *= axis.range.high + 1;
      seen |= axis.axes;
    }
    if (index.offset() != 0 || covered != sizes[d]) return false;
  }
  return true;
}

}  // namespace spotweld
