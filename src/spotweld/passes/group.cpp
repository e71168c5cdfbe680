#include "spotweld/passes/group.h"

#include <algorithm>
#include <limits>

namespace spotweld {

Group::Group(const Dims& sizes) {
  for (const int64_t size : sizes) start_.push_back(space.add_axis(size));
  add_level(space.axes_of(start_));
}

bool Group::is_level(AxisSet axes) const {
  return std::ranges::any_of(levels_,
                             [&](AxisSet level) { return space.normalize(level) == axes; });
}

double Group::evaluations(AxisSet axes) const {
  double fewest = std::numeric_limits<double>::infinity();
  for (const AxisSet level : levels_) {
    const AxisSet loops = space.normalize(level);
    if (is_subset(axes, loops))
      fewest = std::min(fewest, space.volume(axes | (loops & ~space.normalize(shared_))));
  }
  return fewest;
}

void Group::add_lookup(const Position& position, const Position& element) {
  AxisSet points = 0;
  for (const Index& index : element) {
    for (const Index::Term& term : index.terms()) {
      const IndexSpace::Atom& atom = space.atom(term.atom);
      if (atom.kind == IndexSpace::Atom::Kind::Loaded) points |= space.normalize(atom.axes);
    }
  }
  if (points == 0) return;
  for (const AxisId axis : members(space.axes_of(position))) {
    if (!has_axis(points, axis) || space.volume(axis_set(axis)) <= kMostTaps)
      shared_ |= axis_set(axis);
  }
}

bool Group::is_shared(AxisSet axes) const {
  return space.volume(space.normalize(shared_) & ~axes) > 1 &&
         evaluations(axes) == space.volume(axes);
}

bool Group::repeats_only_within_points(AxisSet axes) const {
  const double repeats = evaluations(axes) / space.volume(axes);
  return repeats <= kMostTaps && !start_.empty() &&
         space.volume(space.axes_of({start_.back()}) & ~axes) == repeats;
}

bool Group::can_have_rows(AxisSet axes) const {
  return rows_ ? space.normalize(*rows_) == axes : is_subset(axes, space.normalize(levels_[0]));
}

void Group::set_rows(AxisSet axes) {
  rows_ = axes;
  if (!is_level(axes)) add_level(axes);
}

}  // namespace spotweld
