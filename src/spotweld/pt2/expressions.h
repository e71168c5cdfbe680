#pragma once
#include <functional>
#include <string>
#include <string_view>

#include "spotweld/model/recording.h"

namespace spotweld::pt2 {

/// What the names in an expression stand for.
struct Names {
  /// For `Symbol('s0')`.
  std::function<Operand(const std::string& name)> symbol = {};
  /// For `L['batch'][0].image`, whose path is "batch.0.image".
  std::function<Operand(const std::string& path)> input = {};
};

/// Records the calls that compute an expression on sizes. It is Python, as PyTorch prints a guard,
/// or as SymPy prints a size. Throws Unsupported for anything but arithmetic.
Operand record_expression(std::string_view text, const Names& names, Recording& recording);

/// Records a function of ops/size_arithmetic.h.
Operand record_number(std::string_view function, Operand::List operands, Recording& recording);

}  // namespace spotweld::pt2
