#pragma once
#include <optional>
#include <vector>

#include "spotweld/kernel/kernel.h"
#include "spotweld/support/layout.h"
#include "spotweld/support/table.h"

namespace spotweld {

/// One element of a tensor: an index for each dimension.
using Position = std::vector<Index>;

/// The loop variables of one kernel while it is being formed, and exact arithmetic on them.
///
/// A reshape needs division, and division by a factor of an axis's extent splits that axis: for
/// c < 320, c / 10 becomes g, with c = 10 g + r. So most positions stay affine, and a group's
/// statistics depend on g alone. Indices and sets made before a split stay valid.
class IndexSpace {
 public:
  struct Atom {
    enum class Kind : uint8_t { Axis, Quotient, Remainder, Loaded, Entry };

    Kind kind;
    Range range;
    AxisSet axes;  ///< On which it depends.
    /// What is divided; never negative. For an axis that was split: its value in its parts.
    Index operand = {};
    int64_t divisor = 0;
    /// For Loaded: the use that computes it. For Entry: that of the first pointer.
    int use = -1;
    int end_use = -1;  ///< For Entry: that of the next pointer.
  };

  struct Division {
    Index quotient;
    Index remainder;
  };

  /// A new axis; or 0, if the extent is 1.
  Index add_axis(int64_t extent);
  /// An axis of this extent that shares nothing with `taken`. Reductions that get the same axis can
  /// share a pass and its loads; which one they get never changes their value.
  Index find_axis(int64_t extent, AxisSet taken);
  /// A position that comes from data, kept below `size`.
  Index add_loaded(int use, AxisSet axes, int64_t size);
  /// A position below `size` that runs from one loaded pointer up to another. It has an axis of its
  /// own, whose atom comes just before it, and which takes about `usual_steps`.
  Index add_entry(int begin_use, int end_use, AxisSet axes, int64_t size, int64_t usual_steps);
  /// The axes of such positions.
  AxisSet segment_axes() const { return segments_; }

  /// Rounds down.
  Division divide(const Index& index, int64_t divisor);
  /// The same element of a tensor of shape `from`, when it is seen under the shape `to`.
  Position reshape(const Position& position, const Dims& from, const Dims& to);

  /// In axes that are not split, and with d * (x / d) + x % d put back together.
  Index normalize(const Index& index) const;
  AxisSet normalize(AxisSet axes) const;
  bool same(const Position& a, const Position& b) const;

  Range range_of(const Index& index) const;
  AxisSet axes_of(const Position& position) const;
  double volume(AxisSet axes) const;
  /// Whether the position visits each element of the shape once, as its axes run.
  bool visits_once(const Position& position, const Dims& sizes) const;

  const Atom& atom(int id) const { return atoms_[id]; }
  int atom_of(AxisId axis) const { return axes_[axis]; }
  int axis_count() const { return axes_.count(); }
  /// The divisions and loaded positions that a kernel would have to compute.
  int computed_atoms() const { return atoms_.count() - axes_.count(); }

 private:
  bool split_towards(const Index& index, int64_t divisor);
  Index intern(const Atom& atom);
  std::optional<Index> recombine(const Index& index) const;

  Table<Atom> atoms_;
  Table<int> axes_;
  AxisSet split_ = 0;
  AxisSet segments_ = 0;
};

}  // namespace spotweld
