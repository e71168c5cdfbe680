// What a kernel computes for the few elements that a function's usual formula does not serve.
#pragma once
#include <optional>
#include <span>
#include <vector>

#include "spotweld/kernel/kernel.h"

namespace spotweld::math {

/// One step on a state, which starts as the usual value followed by the function's operands. The
/// function's value is the first of the last state.
struct RarePath {
  std::vector<Expr> next;
  /// Whether an element needs another step. More steps than that leave its value alone.
  std::optional<Expr> goes_on = {};
};

/// The code of an ExprKind::Library, in plain arithmetic.
RarePath rare_path(Fn fn, std::span<const Expr> state);

/// fn(x) by its rare path where `rare` holds, and `usual` elsewhere.
inline Expr rarely(Expr rare, Fn fn, Expr x, Expr usual) {
  return x.kernel().library(fn, rare, usual, {&x, 1});
}

}  // namespace spotweld::math
