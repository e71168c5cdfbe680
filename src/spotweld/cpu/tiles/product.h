#pragma once
#include "spotweld/cpu/tiles/frame.h"

namespace spotweld::cpu {

/// A block of a packed factor: a row of vectors for each term.
struct Panel {
  Reg first;
  Int pitch;  ///< Between its rows, in elements.
};

/// Where tiles leave their totals.
struct Sums {
  Reg first;
  Int pitch;  ///< Between rows, in elements.
  Reg adds;   ///< Whether they are added to what is there. Null for never.
};

/// The cache lines that the next block of a packed factor lies in. The tiles of this one fetch
/// them.
struct Prefetch {
  Reg origin;
  Int first_row;
  Int lines_per_row;  ///< In 256ths.
};

Variables variables_of(std::vector<std::vector<Reg>>& totals);

/// Emits the steps of one product.
class ProductEmitter {
 public:
  ProductEmitter(TileFrame& frame, size_t number, const ProductExprs& exprs, AxisId lanes);

  int64_t width() const { return int64_t{schedule.vectors} * f_.schedule.lanes; }

  // packing.cpp
  /// Where `pack` leaves these columns and terms. `number` counts the panels in local memory.
  Panel panel_at(Int column, const Span& terms, Int number);
  /// There are at most `width` columns.
  void pack(const Span& columns, const Span& terms, const Panel& panel);
  /// Once, before any `prefetch_after`.
  void list_lines();
  std::optional<Prefetch> prefetch_after(const Span& rows, Int column, const Span& terms);

  // multiplying.cpp
  /// Rows come from the product's other factor, or else from `row_at`, which gives a first term.
  void multiply(const Span& rows, const Span& columns, const Span& terms, const Panel& panel,
                const Sums& sums, const std::optional<Prefetch>& prefetch = {},
                const std::function<Reg(Int)>& row_at = {});

  const ProductExprs exprs;
  const ProductSchedule& schedule;
  const ProductNumbers& numbers;

 private:
  /// The address of an element of the packed factor's main load.
  Reg address_at(Int column, Int term);
  Reg row_of(const Panel& panel, const Span& terms, Int term);
  void copy(const Span& columns, const Span& terms, const Panel& panel);
  void transpose(const Span& columns, const Span& terms, const Panel& panel, bool moves_pairs);
  void join_pairs(Int count, const Panel& panel);

  Reg multiply_add(Reg a, Reg b, Reg total);
  /// Of a row's factor, at one column and term 0.
  Reg row_address(Int row, Int column);
  void multiply_tile(std::span<const Reg> rows, const Span& columns, const Span& terms,
                     const Panel& panel, const Sums& sums, Reg origin, Reg lines);
  void multiply_dots(const Span& rows, const Span& columns, const Span& terms, const Sums& sums);
  void store(const std::vector<std::vector<Reg>>& totals, const Sums& sums);

  // blocks.cpp
  /// `tile` counts the tiles that have passed this part of the panel.
  void multiply_blocks(std::span<const Reg> rows, const Span& columns, const Span& terms,
                       const Panel& panel, const Sums& sums, Int tile);

  TileFrame& f_;
  Builder& b_;
  AxisId lanes_;
  ExprId column_load_;
  ExprId row_load_;
  std::vector<ExprId> column_cone_;
};

}  // namespace spotweld::cpu
