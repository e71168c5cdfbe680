// Decides whether kernels run one op of a host's program. Every front end asks here.
#pragma once
#include <span>
#include <string>
#include <vector>

#include "spotweld/frontend/segments.h"
#include "spotweld/ops/decompose.h"
#include "spotweld/ops/table.h"

namespace spotweld {

constexpr std::string_view kSeveralDevices = "its tensors are on several devices";

/// What an op does with example arguments.
struct OpFacts {
  /// Why the host must run it. Empty if kernels do.
  std::string refusal = {};
  /// The refusal is a gap in our kernels, so Options::strict objects to it.
  bool is_supported = false;
  /// Set if the host's library runs it. Only then does a refused op have the facts below.
  const ops::Library* library = nullptr;

  NodeFacts node = {};  ///< Its `aliases` and `writes` are positions among the arguments.
  std::vector<TensorType> results = {};
  std::vector<Returned> returned = {};
  bool may_fail = false;  ///< It checks data, such as an index's range.
};

/// `program` has the calls that the op comes to. They are decomposed, but not compiled. A mistake
/// in the arguments is a refusal too, so that the host reports it in its own words.
OpFacts classify(const Program& program, std::span<const ArgumentSpec> arguments,
                 const Options& options, Circumstances* circumstances = nullptr);

}  // namespace spotweld
