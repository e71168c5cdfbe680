#pragma once
#include <optional>
#include <vector>

#include "spotweld/ir/graph.h"
#include "spotweld/passes/index_space.h"

namespace spotweld {

/// Where the elements of a value lie in one of a plan's buffers.
struct Placement {
  BufferId buffer;
  Dims strides;
  int64_t offset = 0;
};

using UseId = int;
constexpr UseId kNoUse = -1;

/// A node, needed at one position in one group.
struct Use {
  NodeId node;
  Position position;
  /// Set if another kernel computes the node. Otherwise it is computed here, from `operands`.
  std::optional<Placement> loaded_from = {};
  /// One for each of the node's; kNoUse for a piece of a Concat that the position never reaches.
  std::vector<UseId> operands = {};
  AxisSet reduced_over = 0;
  /// Whether it is read inside loops that it does not depend on.
  bool is_broadcast = false;
};

/// Why a group computes a use: to store it, or, with no placement, for its check.
struct Sink {
  UseId use;
  std::optional<Placement> placement;
  /// For a Scatter or a running sum, whose use is then at a position of its values: where that
  /// value is added.
  std::optional<Position> target = {};
};

/// Where an opaque call finds its operands and leaves its results.
struct PlacedCall {
  NodeId node;
  std::vector<Placement> inputs = {};
  std::vector<std::optional<Placement>> results = {};
};

/// What the contractions of one group have in common.
struct Tiles {
  DType dtype;
  AxisSet lanes;     ///< The axis along which the stores are contiguous.
  AxisSet columns;   ///< Those along which the packed factors move.
  AxisSet keys = 0;  ///< Of attention. The group's other contractions then make its scores.
  int count = 0;
};

/// The part of a graph that becomes one kernel. It grows backwards, from its sinks to its inputs.
class Group {
 public:
  /// A group with one loop for each dimension of `sizes`.
  explicit Group(const Dims& sizes);

  /// The position that those loops give.
  const Position& start() const { return start_; }

  UseId add_use(NodeId node, Position position) { return uses.add({node, std::move(position)}); }

  /// Whether some point in the loop nest has exactly these loops around it. A value that depends on
  /// just these axes is computed there, once.
  bool is_level(AxisSet axes) const;
  void add_level(AxisSet axes) { levels_.push_back(axes); }
  /// How often a value that depends on these axes is computed.
  double evaluations(AxisSet axes) const;
  /// Notes that a use at `position` reads or adds at `element` of a tensor. A schedule computes
  /// what belongs to a point that looks up once for all of its channels and taps.
  void add_lookup(const Position& position, const Position& element);
  /// Whether a value on these axes serves several channels or taps each time that it is computed.
  bool is_shared(AxisSet axes) const;
  /// Whether a value on these axes repeats only along a last dimension that is short enough to be
  /// unrolled, like a pixel's channels.
  bool repeats_only_within_points(AxisSet axes) const;

  /// Whether these axes are, or can still be made, the outermost loops.
  bool can_have_rows(AxisSet axes) const;
  void set_rows(AxisSet axes);
  /// Whether these are all of the loops that the group began with.
  bool is_domain(AxisSet axes) const { return space.normalize(levels_[0]) == axes; }
  /// The points of those loops.
  double volume() const { return space.volume(space.normalize(levels_[0])); }

  bool scatters() const { return !has_running_sums && !sinks.empty() && sinks[0].target; }

  IndexSpace space;
  Table<Use> uses;
  std::vector<Sink> sinks;
  int operations = 0;  ///< A measure of the code that it will take.
  /// The positions that run through the segments of all rows, and so meet every entry.
  std::vector<Index> whole_segments;
  bool has_running_sums = false;
  /// It is kept free of what cannot run on tiles, for the sake of a contraction.
  bool is_for_tiles = false;
  std::optional<Tiles> tiles;      ///< Set once it computes one.
  std::optional<PlacedCall> call;  ///< Set if the group is that call, and no kernel.

 private:
  Position start_;
  std::vector<AxisSet> levels_;
  std::optional<AxisSet> rows_;
  AxisSet shared_ = 0;  // The axes along which nothing is computed again that does not vary.
};

}  // namespace spotweld
