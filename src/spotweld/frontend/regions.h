// Turns a host's graph into regions, and the host's own ops between them. Every front end asks
// here.
#pragma once
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "spotweld/frontend/segments.h"
#include "spotweld/ops/program.h"
#include "spotweld/ops/table.h"

namespace spotweld {

/// One node of a host's graph. Slots number the values. One that no node makes is a number or a
/// literal, which the host can give at any time.
struct HostNode {
  NodeFacts facts;  ///< Here its `inputs`, `aliases` and `writes` are slots.
  std::vector<int> results = {};
  /// For a node of ours: its calls, and the slots that they take. With no calls it passes those on.
  const Program* program = nullptr;
  std::vector<int> arguments = {};
  std::string location = {};
  const ops::Library* library = nullptr;  ///< See OpFacts::library.
  bool is_tracked = false;                ///< The host's autograd records it.
  bool is_constant = false;               ///< An input that is a parameter or a buffer.
  bool is_bookkeeping = false;            ///< Arithmetic on numbers, or a question about a tensor.
};

struct HostGraph {
  std::vector<HostNode> nodes;  ///< In program order. The last is a barrier that takes the results.
  int slot_count = 0;
};

/// A region, or else one node for the host to run.
struct HostStep {
  std::vector<int> nodes;
  std::optional<Program> program = {};
  std::vector<int> inputs =
      {};  ///< Slots: those that its nodes read, and then any other arguments.
  std::vector<int> outputs = {};  ///< The slots that later steps need.
  // Positions among the inputs.
  std::vector<int> donated = {};  ///< See Region.
  std::vector<int> written = {};  ///< Directly or through views.
  /// For a region that grows: the first step that does the same work, whose plans can serve it.
  std::optional<int> twin = {};
};

/// See form_segments for `single_ops`.
std::vector<HostStep> build_regions(const HostGraph& graph, bool single_ops);

}  // namespace spotweld
