#pragma once
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "spotweld/autodiff/readings.h"
#include "spotweld/ir/boundary.h"

namespace spotweld::autodiff {

/// A tensor at the edge of a graph.
struct Port {
  enum class Side : uint8_t { Argument, Output };

  Side side;
  int index;
};

/// A backward pass, before its arguments are known. They are the saved values, then the cotangents.
struct Backward {
  struct Gradient {
    NodeId node;
    DType dtype;
    Dims strides;
    bool is_observed;  ///< The user can get it, and may change it.
  };

  std::shared_ptr<const Graph> joint;  ///< Both passes.
  std::shared_ptr<const Readings> readings;
  /// Inputs first. One that is not late serves for both readings, unless the late one follows it.
  std::vector<Reading> saved;
  std::vector<NodeId> cotangent_slots;  ///< The one that each cotangent enters by: see Sweep.
  std::vector<NodeId> all_cotangent_slots;
  std::vector<Gradient> gradients;
};

struct BackwardArgument {
  DType dtype;
  Layout layout;
  bool needs_gradient;
};

struct BackwardGraph {
  Graph graph;  ///< Keeps markers if an argument needs a gradient.
  Boundary boundary;
  std::vector<std::optional<Port>> gradients;  ///< Absent where no given cotangent flows.
};

/// The backward pass as an ordinary graph. Leaves out all work on the cotangents that are absent.
BackwardGraph instantiate(const Backward& backward,
                          std::span<const std::optional<BackwardArgument>> arguments);

}  // namespace spotweld::autodiff
