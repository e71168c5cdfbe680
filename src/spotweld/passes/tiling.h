// What the shared passes know of tiles.
//
// A tile holds the totals of a few rows of a contraction, each a few vectors wide. The vectors run
// along one dimension of the result. The factor that moves along it is packed into panels as the
// kernel runs. The other is read where it lies, an element at a time.
#pragma once
#include "spotweld/passes/traits.h"

namespace spotweld {

/// Simplifies a graph, and decides the form of each contraction: attention, tiles, or else a plain
/// reduction, which fuses with anything.
Graph choose_contractions(const Graph& graph, const Limits& limits, bool finds_attention = true);

/// One way to tile a contraction.
struct Tiling {
  size_t dim;     ///< Along which the vectors run.
  size_t packed;  ///< The operand.
  /// The time for each multiply-add, as a multiple of the least. Infinite if it cannot be done.
  double cost;
};

/// `traits` must cover the node's operands. The result's memory is contiguous for `run` elements,
/// which may be only a part of the dimension, or go on through those before it.
Tiling tiling_along(const Graph& graph, const Node& node, const Table<Traits>& traits,
                    const Limits& limits, size_t dim, int64_t run);
Tiling best_tiling(const Graph& graph, const Node& node, const Table<Traits>& traits,
                   const Limits& limits);

/// Whether a tiling beats the best one followed by a transposing copy of its result.
bool is_worth_keeping(const Tiling& tiling, const Tiling& best, const Node& node);

/// The elementwise nodes through which all uses of a contraction pass, before any other kind of
/// node gets them. They run on its tiles.
enum class Epilogue : uint8_t { Outside, Inside, End };
Table<Epilogue> find_epilogues(const Graph& graph);

}  // namespace spotweld
