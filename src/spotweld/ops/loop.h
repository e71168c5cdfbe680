#pragma once
#include <functional>
#include <span>
#include <vector>

#include "spotweld/ir/graph.h"

namespace spotweld::ops {

/// Builds a prim::Loop, with its derivative. That is another such loop, so it has any order.
struct Loop {
  /// Gives the next state. It captures no Value. The derivative also calls it on all steps at once,
  /// when the state and the stepped operands have one more dimension in front.
  std::function<Value(std::span<const Value> operands)> body;
  int stepped;
  bool is_reversed;

  /// The operands are floats, and at least one is stepped.
  Value operator()(const std::vector<Value>& operands) const;

  /// The slice that the last step wrote, with a first dimension of size 1.
  Value last_of(Value states) const;
};

}  // namespace spotweld::ops
