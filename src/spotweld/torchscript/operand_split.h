// From a script's values to the op table's.
#pragma once
#include <span>
#include <vector>

#include "spotweld/torchscript/abstract_call.h"

namespace spotweld::torchscript {

/// Splits a call into its inputs and the rest.
class OperandSplit {
 public:
  OperandSplit(const CallSite& site, std::span<const Shape> shapes);

  /// As the op table takes them. Reference n is input n.
  Operand::List operands() const;

  std::vector<Value> pattern;
  std::vector<ArgumentSpec> inputs;
  std::vector<TensorSpec> tensors;
  std::vector<Ref> tensor_inputs;
  /// The operands that are numbers, and that the op table reads from an input, with that input.
  std::vector<std::pair<size_t, size_t>> numbers;
  std::vector<int> viewable;  ///< The inputs that the schema lets a result alias.

 private:
  Value hollow(size_t operand, const Value& value);

  const CallSite& site_;
  std::span<const Shape> shapes_;
};

}  // namespace spotweld::torchscript
