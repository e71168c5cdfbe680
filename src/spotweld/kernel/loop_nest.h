#pragma once
#include <cstdint>
#include <vector>

#include "spotweld/kernel/kernel.h"
#include "spotweld/support/table.h"

namespace spotweld {

struct Statement {
  enum class Kind : uint8_t {
    Compute,     ///< Expression `id`, from its inputs. A Stage is read from local memory.
    Loop,        ///< Loop `id`.
    Accumulate,  ///< Combines the operand of Reduce `id` into its total.
    Save,        ///< Writes the operand of Stage `id` to local memory.
    Transpose,   ///< Fills all of Stage `id`, which is a tile.
    Effect,      ///< Effect `id`.
  };

  Kind kind;
  int id;
};

struct Loop {
  AxisId axis;
  /// The depth among the row loops, or -1 in a pass.
  int row = -1;
  std::vector<Statement> body = {};
  /// The reductions whose totals change inside, and those of them that are complete after it.
  std::vector<ExprId> carries = {};
  std::vector<ExprId> completes = {};
};

/// Loop 0 has no axis and runs once: it is the kernel's body.
using LoopNest = Table<Loop>;

/// Places each expression in the outermost loop in which its axes are known, and lets the
/// reductions, stages and effects that need nothing from one another share a pass. Constants and
/// parameters are left out: they are known everywhere.
///
/// `order` has every axis, outermost first, and begins with the row axes.
/// Throws Unsupported rather than build a nest that would take seconds to compile.
LoopNest build_loop_nest(const Kernel& kernel, const std::vector<AxisId>& order, int row_count);

/// Whether the kernel's nest would hold or run its reductions many times over. A reduction that is
/// needed inside several passes is computed in each, and those that it needs in turn multiply.
bool repeats_reductions(const Kernel& kernel);

}  // namespace spotweld
