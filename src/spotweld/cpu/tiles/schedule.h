// How a kernel with contractions runs: see passes/tiling.h, and docs/products.md.
#pragma once
#include <array>
#include <optional>
#include <vector>

#include "spotweld/cpu/machine.h"
#include "spotweld/kernel/kernel.h"
#include "spotweld/runtime/plan.h"
#include "spotweld/support/hash.h"
#include "spotweld/support/lru_cache.h"
#include "spotweld/support/table.h"

namespace spotweld::cpu {

/// Attention has one for its values, beside those of its scores.
constexpr size_t kMostProducts = 4;

/// The expressions of one contraction, or of attention's product with its values.
struct ProductExprs {
  ExprId sum;
  ExprId rows;     ///< The factor that is read where it lies.
  ExprId columns;  ///< The factor that is packed.
};

/// Inputs first, so attention is last. A copy of a kernel has them in the same order.
std::vector<ProductExprs> find_products(const Kernel& kernel);

/// The expressions that `roots` need, inputs first, up to and including any reductions.
std::vector<ExprId> cone_of(const Kernel& kernel, std::span<const ExprId> roots);

/// The load that a factor is, but for being widened, or else kNoExpr.
ExprId plain_load(const Kernel& kernel, ExprId factor);

/// The load of a factor that runs along the most axes, if it has any.
ExprId main_load(const Kernel& kernel, ExprId factor);

/// What the code of one product depends on.
struct ProductSchedule {
  enum class Form : uint8_t {
    Outer,     ///< Each step multiplies an element of each row by one row of the panel.
    Lanewise,  ///< The same, with vectors of each row: a depthwise convolution.
    Dot,       ///< The vectors run along the sum, so nothing is packed. For few rows.
    Blocks,    ///< As Outer, on blocks of small integers, which count as its terms.
  };
  enum class Packing : uint8_t { None, Copy, Transpose };

  Form form = Form::Outer;
  Packing packing = Packing::Copy;
  int rows = 1;       ///< Of a tile.
  int tail_rows = 1;  ///< Of the tiles that take what is left.
  int vectors = 1;    ///< In a row of the panel.
  int columns = 1;    ///< Of a tile of dot products.
  /// The summed axes, in the order in which the packed factor lies in memory.
  std::vector<AxisId> depth = {};
  bool is_flat = true;            ///< For the packed factor, the last of them can stand for all.
  bool has_column_table = false;  ///< Or else a table has the offset of each of its terms.
  bool has_table = false;         ///< For the other, each step's offset comes from a table.
  bool has_unit_step = false;
  bool has_dense_panels = false;  ///< They are read in place, and their rows have no gaps.
  bool is_ragged = true;          ///< The last panel may be partly empty.
  bool pairs_bfloats = false;
  bool has_lone_term = false;    ///< After the last pair.
  bool prefetches = false;       ///< The next block of the packed factor.
  bool prefetches_rows = false;  ///< The next tile's.
};

/// What a product's code reads when it runs. Places in local memory are in bytes.
struct ProductNumbers {
  int64_t depth;     ///< The terms of each sum.
  int64_t block;     ///< How many of them are added up by themselves, and then to the total.
  int64_t row_step;  ///< Between two terms of a row, in elements.
  int64_t pitch;     ///< Between two rows of a panel that is not packed, in elements.
  /// The parameter at which two tables of `depth` entries begin: where each step reads the rows,
  /// and to which step of its block each term of the packed factor belongs.
  int64_t table;
  int64_t column_table;
  int64_t ahead;  ///< The same, for a table of where each step prefetches, from a tile's first row.
  int64_t panel;
  int64_t panel_rows;
  int64_t sums;
  // For prefetching, a block of the packed factor is so many runs of cache lines.
  int64_t lines;  ///< The place of a table of their offsets.
  int64_t runs;
  int64_t run_lines;
  int64_t run_bytes;    ///< From one run to the next.
  int64_t block_bytes;  ///< From one block to the next.
  int64_t panel_bytes;  ///< From one panel to the next.
};

struct TileNumbers {
  int64_t rows;
  int64_t block_rows;  ///< So many share each packed panel.
  int64_t row_blocks;
  int64_t panels;
  int64_t point_rows;  ///< Threads share out runs of so many rows.
  int64_t line;        ///< Those runs in a block.
  int64_t group_rows;  ///< So many go through the epilogue, or the softmax, together.
  int64_t keeps_sums;  ///< 1 if each row of a block needs sums of its own, or 0.
  int64_t coordinates;
  // Attention's.
  int64_t score_pitch;
  int64_t scores;
  int64_t maxima;
  int64_t totals;
  std::array<ProductNumbers, kMostProducts> products;
};

struct TileSchedule {
  std::string_view name;
  bool is_attention = false;
  DType dtype = DType::F32;
  int lanes = 1;
  // The axes of the result, each list outermost first.
  std::vector<AxisId> stack_axes = {};  ///< Both factors move along them.
  std::vector<AxisId> row_axes = {};    ///< No packed factor does. They are counted as one.
  std::vector<AxisId> column_axes =
      {};                    ///< Only packed factors do. The vectors run along the last.
  int epilogue_vectors = 1;  ///< In each step.
  bool has_ragged_epilogue = true;
  bool prefetches_epilogue = false;
  std::vector<ProductSchedule> products = {};

  TileNumbers numbers = {};
  std::vector<int64_t> tables = {};  ///< They follow `numbers` among the parameters.
  int64_t local_bytes = 0;
  Pieces pieces = {};

  AxisId lane_axis() const { return column_axes.back(); }
  /// Those along which any vector runs.
  AxisSet vector_axes() const;
  void rename_axes(const Table<AxisId>& renamed);
  void append_to(CacheKey& key) const;
};

/// Nothing if the kernel has no contraction, or has one that tiles cannot take. `objection` then
/// says which.
std::optional<TileSchedule> schedule_tiles(const Kernel& kernel, const Machine& machine,
                                           const char*& objection);

std::string to_string(const TileSchedule& schedule);

}  // namespace spotweld::cpu
