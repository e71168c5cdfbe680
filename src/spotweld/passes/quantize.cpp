#include "spotweld/passes/quantize.h"

#include <algorithm>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/contraction.h"

namespace spotweld {
namespace {

constexpr int64_t kLeastTerms = 64;
constexpr int64_t kLeastColumns = 16;
/// Fewer rows do not pay for packing the columns in each call.
constexpr int64_t kLeastByteRows = 8;
constexpr DimSet kTerms = dim_set(2);

/// A longer group takes less time and keeps less accuracy. There must be at least two.
int64_t group_for(int64_t terms, int bits) {
  return bits == 8 && terms % 64 == 0 && terms > 64 ? 64 : 32;
}

int64_t width_for(int64_t columns, const Limits& limits) {
  const int64_t lanes = limits.tile_vector_bytes / 4;
  for (int64_t vectors = limits.tile_vectors; vectors > 1; --vectors) {
    if (columns % (vectors * lanes) == 0) return vectors * lanes;
  }
  return columns > 16 * lanes ? limits.tile_vectors * lanes : lanes;
}

/// Joins a byte from each quarter of each group.
Value words_of(Value numbers) {
  const int64_t steps = numbers.size(2) / 4;
  Value words = slice(numbers, 2, 3 * steps, steps) << 24;
  for (int64_t byte = 0; byte < 3; ++byte)
    words = words | (slice(numbers, 2, byte * steps, steps) & 255) << 8 * byte;
  return words;
}

}  // namespace

std::optional<MatrixProduct> MatrixProduct::of(const Graph& graph, const Node& contraction,
                                               size_t columns, int bits, const Limits& limits) {
  MatrixProduct matrices;
  matrices.product_ = *contraction.product();
  matrices.loops_ = loops_of(contraction);
  matrices.packed_ = columns;
  matrices.bits_ = bits;
  const auto moving = [&](size_t i) {
    return moving_loops(matrices.product_.maps.at(i), contraction.sizes);
  };
  for (size_t d = 0; d < contraction.rank(); ++d) {
    const bool is_column = contains(moving(columns), d);
    matrices.dims_.at(is_column ? columns : 1 - columns).push_back(static_cast<int64_t>(d));
    (is_column ? matrices.columns_ : matrices.rows_) *= contraction.sizes[d];
  }
  const int64_t terms = element_count(matrices.product_.summed);
  const auto count = [&](size_t i) { return graph[contraction.operands[i]].count(); };
  if (limits.tile_vector_bytes == 0 || (moving(0) & moving(1)) != 0 || terms < kLeastTerms ||
      matrices.columns_ < kLeastColumns || matrices.rows_ * terms > count(1 - columns) ||
      matrices.columns_ * terms > count(columns) ||
      (contraction.dtype != DType::F32 && contraction.dtype != DType::I32))
    return std::nullopt;
  matrices.group_ = group_for(terms, bits);
  matrices.width_ = width_for(matrices.columns_, limits);
  return matrices;
}

Value MatrixProduct::grouped(Value operand, size_t which, int64_t padded) const {
  Dims order = dims_.at(which);
  for (size_t k = loops_.size() - product_.summed.size(); k < loops_.size(); ++k)
    order.push_back(static_cast<int64_t>(k));
  const int64_t terms = element_count(product_.summed);
  Value x = seen_along({operand, product_.maps.at(which)}, loops_, order);
  x = reshape(x, {x.count() / terms, terms});
  x = pad(pad(x, 0, 0, padded - x.size(0), 0), 1, 0, round_up(terms, group_) - terms, 0);
  return reshape(x, {padded, ceil_div(terms, group_), group_});
}

/// With 4 bits the element of the greatest size becomes -8, so that all 16 numbers are used. A NaN
/// or an infinity spoils the scale, and so the whole sum.
MatrixProduct::Rounded MatrixProduct::round_groups(Value groups, int bits) {
  if (!is_float(groups.dtype()))
    return {groups,
            groups.graph().constant(Scalar(0).to(DType::I32), {groups.size(0), groups.size(1), 1})};
  Value scale = reduce(Fn::Max, abs(groups), kTerms);
  if (bits == 4) scale = select(reduce(Fn::Max, groups, kTerms) < scale, scale, -scale);
  const double most = bits == 8 ? 127 : 8;
  // The inverse of a subnormal number could overflow.
  const Value inverse = select(abs(scale) < 0x1p-120, 0.0, most / scale);
  const Value numbers = round(groups * inverse);
  return {cast(bits == 4 ? fast_min(numbers, 7) : numbers, DType::I32),
          bitcast(scale * (1 / most), DType::I32)};
}

Value MatrixProduct::pack_columns(Value operand) const {
  const int64_t padded = round_up(columns_, width_);
  const auto [numbers, scale] = round_groups(grouped(operand, packed_, padded), bits_);
  Value words = words_of(numbers + (1 << (bits_ - 1)));
  if (const int64_t half = words.size(2) / 2; bits_ == 4)
    words = slice(words, 2, 0, half, 2) | slice(words, 2, 1, half, 2) << 4;
  const auto panels = [&](Value x) {
    return permute(reshape(x, {padded / width_, width_, x.size(1), x.size(2)}), {0, 2, 3, 1});
  };
  return concat({panels(words), panels(scale)}, 2);
}

Value MatrixProduct::multiply(Value operand, Value columns) const {
  const auto [numbers, scale] = round_groups(grouped(operand, 1 - packed_, rows_), 8);
  const Value offset = sum(numbers, kTerms) * -(1 << (bits_ - 1));
  const Value rows = concat({words_of(numbers), scale, offset}, 2);

  constexpr int64_t kGroups = 3;
  std::array maps{along_loops(rows, {0, kGroups, kGroups}, 4).map,
                  along_loops(columns, {1, kGroups, kGroups, 2}, 4).map};
  for (prim::View& map : maps) map.steps[2][kGroups] = 0;
  Value y = rows.graph().add({prim::Quantized{{{rows.size(1)}, maps}, bits_},
                              operand.dtype(),
                              {rows_, columns.size(0), width_},
                              {rows.id(), columns.id()}});

  Dims dims = dims_.at(1 - packed_);
  for (const int64_t d : dims_.at(packed_)) dims.push_back(d);
  Dims sizes;
  Dims order(dims.size());
  for (const int64_t d : dims) {
    order[d] = std::ssize(sizes);
    sizes.push_back(loops_[d]);
  }
  y = slice(reshape(y, {rows_, y.count() / rows_}), 1, 0, columns_);
  return permute(reshape(y, sizes), order);
}

std::optional<Value> as_byte_product(Graph& graph, const Node& contraction, const Limits& limits) {
  const auto is_bytes = [&](NodeId id) {
    return graph[id].primitive == Primitive(prim::Map{Fn::Cast}) &&
           graph[graph[id].operands[0]].dtype == DType::I8;
  };
  if (contraction.dtype != DType::I32 || !std::ranges::all_of(contraction.operands, is_bytes))
    return std::nullopt;
  const auto matrices = MatrixProduct::of(graph, contraction, 1, 8, limits);
  if (!matrices || matrices->row_count() < kLeastByteRows) return std::nullopt;
  return matrices->multiply({graph, contraction.operands[0]},
                            matrices->pack_columns({graph, contraction.operands[1]}));
}

}  // namespace spotweld
