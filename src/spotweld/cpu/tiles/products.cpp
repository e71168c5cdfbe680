// Reads the products of a kernel, and describes a schedule.
#include <bit>

#include "spotweld/cpu/tiles/schedule.h"
#include "spotweld/kernel/analysis.h"

namespace spotweld::cpu {

std::vector<ProductExprs> find_products(const Kernel& kernel) {
  std::vector<ProductExprs> products;
  for (const ExprId id : live_exprs(kernel, ExprKind::Reduce)) {
    const ExprNode& sum = kernel[id];
    const bool is_plain = sum.flag == ExprFlag::Contraction;
    if (!is_plain && sum.flag != ExprFlag::Attention && sum.flag != ExprFlag::Quantized) continue;
    const auto& factors = is_plain ? kernel[sum.operands[0]].operands : sum.operands;
    products.push_back({id, factors[0], factors[1]});
  }
  return products;
}

std::vector<ExprId> cone_of(const Kernel& kernel, std::span<const ExprId> roots) {
  Table<char> is_needed(kernel.size());
  for (const ExprId root : roots) is_needed[root] = 1;
  std::vector<ExprId> cone;
  for (ExprId id = kernel.size(); id-- > 0;) {
    if (is_needed[id] == 0) continue;
    cone.push_back(id);
    if (kernel[id].kind != ExprKind::Reduce)
      kernel[id].for_each_input([&](ExprId input) { is_needed[input] = 1; });
  }
  std::ranges::reverse(cone);
  return cone;
}

ExprId plain_load(const Kernel& kernel, ExprId factor) {
  const ExprNode& node = kernel[factor];
  if (node.kind == ExprKind::Apply && node.fn == Fn::Cast && node.dtype == DType::F32 &&
      is_half(kernel[node.operands[0]].dtype))
    return plain_load(kernel, node.operands[0]);
  return node.kind == ExprKind::Load && node.operands.empty() ? factor : kNoExpr;
}

ExprId main_load(const Kernel& kernel, ExprId factor) {
  ExprId main = kNoExpr;
  for (const ExprId id : cone_of(kernel, {&factor, 1})) {
    if (kernel[id].kind == ExprKind::Load &&
        (main == kNoExpr || std::popcount(kernel[id].axes) > std::popcount(kernel[main].axes)))
      main = id;
  }
  return main;
}

AxisSet TileSchedule::vector_axes() const {
  AxisSet axes = axis_set(lane_axis());
  for (const ProductSchedule& product : products) axes |= axis_set(product.depth.back());
  return axes;
}

void TileSchedule::rename_axes(const Table<AxisId>& renamed) {
  const auto rename = [&](std::vector<AxisId>& axes) {
    for (AxisId& axis : axes) axis = renamed[axis];
  };
  for (auto* axes : {&stack_axes, &row_axes, &column_axes}) rename(*axes);
  for (ProductSchedule& product : products) rename(product.depth);
}

void TileSchedule::append_to(CacheKey& key) const {
  const auto append = [&](auto... fields) { (key.push_back(static_cast<int64_t>(fields)), ...); };
  const auto append_axes = [&](const std::vector<AxisId>& axes) {
    append(axes.size());
    key.insert(key.end(), axes.begin(), axes.end());
  };
  append(-1, lanes, epilogue_vectors, has_ragged_epilogue, prefetches_epilogue, products.size());
  for (const auto* axes : {&stack_axes, &row_axes, &column_axes}) append_axes(*axes);
  for (const ProductSchedule& each : products) {
    append(each.form, each.packing, each.rows, each.tail_rows, each.vectors, each.columns,
           each.is_flat, each.has_dense_panels, each.has_column_table, each.has_table,
           each.has_unit_step, each.is_ragged, each.pairs_bfloats, each.has_lone_term,
           each.prefetches, each.prefetches_rows);
    append_axes(each.depth);
  }
}

std::string to_string(const TileSchedule& schedule) {
  const TileNumbers& numbers = schedule.numbers;
  std::string text = fmt::format("{} accepts: {} rows in blocks of {}, by {} panels\n",
                                 schedule.name, numbers.rows, numbers.block_rows, numbers.panels);
  for (size_t i = 0; i < schedule.products.size(); ++i) {
    const ProductSchedule& product = schedule.products[i];
    constexpr std::array kPackings{"read in place", "copied", "transposed"};
    text +=
        product.form == ProductSchedule::Form::Dot
            ? fmt::format("  {} by {} dot products", product.rows, product.columns)
            : fmt::format("  tiles of {} rows by {} vectors, from panels that are {}", product.rows,
                          product.vectors, kPackings.at(static_cast<size_t>(product.packing)));
    text += fmt::format(", {} terms in blocks of {}{}\n", numbers.products.at(i).depth,
                        numbers.products.at(i).block, product.pairs_bfloats ? ", in pairs" : "");
  }
  return text;
}

}  // namespace spotweld::cpu
