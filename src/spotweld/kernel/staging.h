// Keeps values in a task's local memory, where computing or loading them again would cost more.
#pragma once
#include <functional>
#include <vector>

#include "spotweld/kernel/kernel.h"

namespace spotweld {

class Stager {
 public:
  /// `order` has every axis, outermost first, and begins with `rows`. A vector holds up to `width`
  /// steps of one of `vector_axes`.
  Stager(Kernel& kernel, std::vector<AxisId> order, AxisSet rows, AxisSet vector_axes, int width)
      : kernel_(kernel),
        order_(std::move(order)),
        rows_(rows),
        vector_axes_(vector_axes),
        width_(width) {}

  /// What one pass over a row computes, and a later pass needs again: softmax's exponentials.
  void stage_rows();

  /// What many rows would each compute alike: a channel's scale, or a strided operand, repacked.
  void stage_tables(int64_t most_elements, double least_reuse);

  /// What each step of the loop over `points` computes for all of the lanes inside it. That takes a
  /// scalar's time there, but only a lane's in a pass of its own.
  void stage_points(AxisId points);

  /// The loads that are contiguous along `across` but are needed along `along`.
  void stage_tiles(AxisId across, AxisId along);

  int64_t local_bytes() const { return bytes_; }

 private:
  Expr stage(Expr value, AxisSet over, ExprFlag flag = ExprFlag::None);
  /// Stages the last costly values of each chain to whose axes `table_of` gives a table.
  void stage_ahead(ExprFlag flag, const std::function<AxisSet(AxisSet)>& table_of);
  /// The axes of a table of a value on `axes`; none if the rows would not reuse it enough.
  AxisSet table_axes(AxisSet axes, double least_reuse) const;
  int cost_in_vector(const ExprNode& node) const;

  Kernel& kernel_;
  std::vector<AxisId> order_;
  AxisSet rows_;
  AxisSet vector_axes_;
  int width_;
  int64_t bytes_ = 0;
};

/// Whether `load` could be staged as a tile that turns `across` into `along`.
bool is_transposed(const Kernel& kernel, const ExprNode& load, AxisId across, AxisId along);

/// The largest stride that vectors follow with shuffles rather than gathers.
constexpr int64_t kShortStride = 4;

/// A table must be read this many times to be worth filling.
constexpr double kLeastReuse = 16;

}  // namespace spotweld
