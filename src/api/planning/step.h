// What a public Graph records. Only an input has sizes, so the steps serve any others too.
#pragma once
#include <memory>
#include <variant>
#include <vector>

#include "api/planning/loaded_graph.h"
#include "spotweld/ops/program.h"
#include "spotweld/tensor.h"

namespace spotweld::api {

struct Input {
  v1::Type type;
  std::vector<bool> varies;  ///< By dimension.
};

/// The `result_count` of a call that has yet to be lowered.
constexpr int kAnyCount = -1;

struct Output {
  Ref value;
};

/// Refs count the tensors that the steps give, in order. A loaded graph takes the inputs before it.
using Step = std::variant<Input, Call, Output, std::shared_ptr<const LoadedGraph>>;
using Steps = std::vector<Step>;

}  // namespace spotweld::api
