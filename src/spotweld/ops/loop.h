#pragma once
#include <functional>
#include <span>
#include <vector>

#include "spotweld/ir/graph.h"

namespace spotweld::ops {

/// Builds a prim::Loop, with its derivative. That is another such loop, so it has any order.
struct Loop {
  /// It captures no Value. The derivative also calls it on all steps at once, when the state and
  /// the stepped operands have one more dimension in front.
  using Function = std::function<Value(std::span<const Value> operands)>;

  /// Gives the next state.
  Function body;
  int stepped;
  bool is_reversed;
  /// The part of a step that the derivative should not compute again, if any. Its result is the
  /// body's last operand, and has the state's sizes but for the last.
  Function costly = {};

  /// The operands are floats, and at least one is stepped. The state and each slice have a row for
  /// each sequence, and no sequence sees another's.
  Value operator()(const std::vector<Value>& operands) const;

  /// The slice that the last step wrote, with a first dimension of size 1.
  Value last_of(Value states) const;
};

/// `count` elements of the last dimension.
Value columns(Value x, int64_t start, int64_t count);
Value last_columns(Value x, int64_t count);

}  // namespace spotweld::ops
