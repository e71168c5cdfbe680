#include "spotweld/cpu/tiles/emit.h"
#include "spotweld/cpu/tiles/product.h"

namespace spotweld::cpu {

void emit_products(TileFrame& f) {
  const TileNumbers& numbers = f.schedule.numbers;
  const AxisId lanes = f.schedule.lane_axis();
  std::vector<ProductEmitter> products;
  for (const ProductExprs& exprs : find_products(f.kernel))
    products.emplace_back(f, products.size(), exprs, lanes).list_lines();
  const int64_t width = products[0].width();

  f.for_each_line([&](const Span& rows, Int panel_number) {
    const Int left = panel_number * width;
    const Span columns{left, (left + width).min(f.extent(lanes))};
    for (ProductEmitter& product : products) {
      const Span all{f.constant(0), f.number(product.numbers.depth)};
      f.for_each_block(all, f.number(product.numbers.block), [&](const Span& terms) {
        const Panel panel = product.panel_at(left, terms, f.constant(0));
        product.pack(columns, terms, panel);
        const std::optional<Prefetch> prefetch = product.prefetch_after(rows, left, terms);
        f.for_each_block(rows, f.number(numbers.group_rows), [&](const Span& group) {
          const Int place = (group.first - rows.first) * f.number(numbers.keeps_sums) * width;
          const auto sums_of = [&](const ProductEmitter& of) {
            return f.advance(f.local(of.numbers.sums), place);
          };
          product.multiply(group, columns, terms, panel,
                           {sums_of(product), f.constant(width), all.first.below(terms.first)},
                           prefetch);
          if (&product != &products.back()) return;
          f.when(terms.end.equals(all.end), [&] {
            f.emit_epilogue(group, columns, [&](Int row, Int column) {
              for (const ProductEmitter& each : products)
                f.define_from(each.exprs.sum, f.advance(sums_of(each), (row - group.first) * width +
                                                                           (column - left)));
            });
          });
        });
      });
    }
  });
}

}  // namespace spotweld::cpu
