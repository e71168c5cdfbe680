// One call of an op: as the program makes it, and without its sizes.
#pragma once
#include <span>
#include <vector>

#include "spotweld/frontend/classify.h"
#include "spotweld/frontend/segments.h"
#include "spotweld/torchscript/operator.h"

namespace spotweld::torchscript {

/// One call. Its inputs are the tensors among its operands, and the numbers that may differ on the
/// next call, in order.
struct CallSite {
  const OperatorRef& op;
  std::span<const Value> operands;
  uint64_t literals;  ///< A bit for each operand that the program spells out.

  bool is_input(size_t operand, const Value& leaf) const {
    const bool is_literal = operand < 64 && (literals >> operand & 1) != 0;
    return leaf.tensor() != nullptr || (!is_literal && (leaf.as<int64_t>() || leaf.as<double>()));
  }
};

/// All that a compiled trace may depend on. It holds no sizes, so that new ones reuse the trace.
struct AbstractCall {
  static constexpr int kNew = -1;
  static constexpr int kAbsent = -2;  ///< The result is None.

  int64_t id = 0;
  OperatorRef op;
  std::vector<Value> pattern;  ///< The operands, with a null Handle for each input.
  Program program;             ///< From the inputs to the new results.
  NodeFacts facts;             ///< Naming inputs by their position.
  std::string refusal;         ///< Why the host's library runs it, if that does.
  const ops::Library* library = nullptr;
  std::vector<int> returns;  ///< For each result, the input that it is, or kNew.
  bool may_fail = false;     ///< As in OpFacts.

  /// Has the host run it, and gives the new results.
  std::vector<Value> run(std::span<const Value> inputs) const;
};

}  // namespace spotweld::torchscript
