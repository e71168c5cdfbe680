// Cuts a graph where a target runs an op whole.
#pragma once
#include <span>
#include <vector>

#include "spotweld/ops/composite.h"

namespace spotweld {

/// A tensor's first element. Slots are the graph's arguments, then its outputs, then temporaries.
struct SlotAddress {
  int slot;
  int64_t offset = 0;  ///< In bytes.
};

/// Primitives, and then one composite.
struct Stage {
  Graph graph;                       ///< Its arguments are the slots.
  std::vector<SlotAddress> outputs;  ///< Of the graph.
  const Outline* outline = nullptr;  ///< Null in the last stage.
  std::vector<SlotAddress> call_inputs = {};
  std::vector<SlotAddress> call_outputs = {};
};

struct Stages {
  std::vector<Stage> stages;
  std::vector<int64_t> temporary_bytes;
  int first_temporary = 0;  ///< Its slot.
};

/// Each node is computed in the first stage that needs it, so whatever can wait fuses with what
/// follows a call. Arguments are written in the last stage alone: a call updates a copy.
///
/// `outlines` are in program order.
Stages cut_into_stages(const Graph& graph, std::span<const Outline* const> outlines);

}  // namespace spotweld
