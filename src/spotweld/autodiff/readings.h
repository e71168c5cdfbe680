#pragma once
#include <compare>
#include <vector>

#include "spotweld/ir/graph.h"

namespace spotweld::autodiff {

/// A node's value, as of the forward pass or as of the backward pass.
struct Reading {
  NodeId node;
  bool is_late;

  auto operator<=>(const Reading&) const = default;
};

/// The user may change a tensor between the two passes without autograd's knowing, through `.data`
/// or NumPy. Eager's derivatives then read the new contents of what they saved, but the results of
/// earlier ops stay as they were. So only a derivative may read such a tensor late: a result that
/// is recomputed needs a copy.
class Readings {
 public:
  Readings() = default;
  /// `is_changeable` covers the forward pass's nodes.
  Readings(const Graph& graph, const std::vector<bool>& is_changeable);

  /// How a derivative reads a node. It is never late unless that could make a difference.
  Reading by_derivative(NodeId id) const { return {id, passes_change_[id]}; }
  Reading operand_of(Reading user, NodeId operand) const {
    return {operand, user.is_late && !is_result_[user.node] && passes_change_[operand]};
  }

 private:
  std::vector<bool> is_result_;  // Of one of the user's ops.
  std::vector<bool> passes_change_;
};

}  // namespace spotweld::autodiff
