#include <limits>

#include "spotweld/cpu/llvm/functions.h"
#include "spotweld/cpu/tiles/emit.h"
#include "spotweld/cpu/tiles/product.h"
#include "spotweld/ir/arithmetic.h"
#include "spotweld/kernel/analysis.h"
#include "spotweld/math/expand_kernel.h"

namespace spotweld::cpu {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

/// The exponential of math/, as a function of a register.
class Exponential {
 public:
  explicit Exponential(TileFrame& f)
      : kernel_(expanded(f)),
        live_(live_exprs(kernel_)),
        values_(f.b, kernel_, f.lanes, {f.b.argument(0), f.b.argument(1), nullptr, nullptr}),
        zero_(f.constant(0)) {}

  Reg operator()(Reg x) {
    Reg result = nullptr;
    values_.inside(0, zero_, {0, 1}, [&] {
      values_.define(live_exprs(kernel_, ExprKind::Load)[0], {x});
      evaluate(values_, kernel_, live_);
      result = values_.vector(kernel_.effects[0].value, 0);
    });
    return result;
  }

 private:
  static Kernel expanded(const TileFrame& f) {
    Kernel kernel;
    const Index along = kernel.along(kernel.add_axis(2));
    kernel.store(0, axis_set(0), along, exp(kernel.load(0, f.schedule.dtype, along)));
    return expand_functions(kernel, f.b.machine().has_full_avx512());
  }

  Kernel kernel_;
  std::vector<ExprId> live_;
  Expressions values_;
  Reg zero_;
};

class AttentionEmitter {
 public:
  explicit AttentionEmitter(TileFrame& frame)
      : f_(frame), b_(frame.b), numbers_(frame.schedule.numbers), exp_(frame) {
    const std::vector<ProductExprs> products = find_products(f_.kernel);
    keys_ = f_.schedule.products.back().depth[0];
    for (const ProductExprs& exprs : std::span(products).first(products.size() - 1))
      scores_.emplace_back(f_, scores_.size(), exprs, keys_);
    values_.emplace(f_, scores_.size(), products.back(), f_.schedule.lane_axis());
    score_cone_ = cone_of(f_.kernel, {&products.back().rows, 1});
  }

  void run() {
    f_.for_each_line([&](const Span& rows, Int /*panel*/) {
      first_row_ = rows.first;
      f_.for_each_block(
          {f_.constant(0), keys_seen_by(rows)}, f_.number(values().numbers.block),
          [&](const Span& keys) {
            for (ProductEmitter& product : scores_)
              for_each_key_panel(product, keys, [&](auto&&... panel) { product.pack(panel...); });
            for_each_value_panel(keys, [&](auto&&... panel) { values().pack(panel...); });
            f_.for_each_block(rows, f_.number(numbers_.group_rows), [&](const Span& group) {
              const Span seen{keys.first, keys.end.min(keys_seen_by(group))};
              f_.when(seen.first.below(seen.end), [&] { attend(group, seen); });
            });
          });
      finish(rows);
    });
  }

 private:
  using PanelBody = std::function<void(const Span& columns, const Span& terms, const Panel&)>;

  ProductEmitter& values() { return values_.value(); }
  const ExprNode& attention() { return f_.kernel[values().exprs.sum]; }
  Span features() { return {f_.constant(0), f_.extent(f_.schedule.lane_axis())}; }
  Int output_pitch() {
    return (features().end + (values().width() - 1)) / values().width() * values().width();
  }
  Reg output_of(Int row) {
    return f_.advance(f_.local(values().numbers.sums), own(row) * output_pitch());
  }
  Reg total_of(Int row) {
    return f_.advance(f_.local(numbers_.totals), own(row) * f_.schedule.lanes);
  }
  Int own(Int row) const { return row - first_row_.value(); }

  /// How many of the keys, from the first, any of these rows may attend to.
  Int keys_seen_by(const Span& rows) {
    const ExprId visible = attention().operands[2];
    if (f_.kernel[visible].axes == 0) return f_.extent(keys_);
    Int most = f_.constant(0);
    f_.loop(rows, f_.constant(1), {most.variable()}, [&](Int row) {
      f_.at_row(row, [&] {
        f_.evaluate(cone_of(f_.kernel, {&visible, 1}));
        most = most.max(Int(b_, f_.values.scalar(visible)));
      });
    });
    return most.min(f_.extent(keys_));
  }

  void for_each_key_panel(ProductEmitter& product, const Span& keys, const PanelBody& body) {
    const Span terms{f_.constant(0), f_.number(product.numbers.depth)};
    f_.for_each_block(keys, f_.constant(product.width()), [&](const Span& columns) {
      body(columns, terms,
           product.panel_at(columns.first, terms, (columns.first - keys.first) / product.width()));
    });
  }

  void for_each_value_panel(const Span& keys, const PanelBody& body) {
    f_.for_each_block(features(), f_.constant(values().width()), [&](const Span& columns) {
      body(columns, keys, values().panel_at(columns.first, keys, columns.first / values().width()));
    });
  }

  void attend(const Span& rows, const Span& keys) {
    const Int pitch = f_.number(numbers_.score_pitch);
    for (ProductEmitter& product : scores_) {
      for_each_key_panel(
          product, keys, [&](const Span& columns, const Span& terms, const Panel& panel) {
            Reg first = f_.advance(f_.local(product.numbers.sums), columns.first - keys.first);
            product.multiply(rows, columns, terms, panel, {first, pitch, nullptr});
          });
    }
    const auto weights_of = [&](Int row) {
      return f_.advance(f_.local(numbers_.scores), (row - rows.first) * pitch);
    };
    // Two passes over the rows, so that no row waits for its own maximum.
    f_.loop(rows, f_.constant(1), {}, [&](Int row) {
      f_.at_row(row, [&] { score(row, keys, (row - rows.first) * pitch); });
    });
    f_.loop(rows, f_.constant(1), {}, [&](Int row) { exponentiate(row, keys, weights_of(row)); });
    for_each_value_panel(keys, [&](const Span& columns, const Span& terms, const Panel& panel) {
      const Sums sums{f_.advance(output_of(rows.first), columns.first), output_pitch(),
                      f_.constant(0).below(keys.first)};
      values().multiply(rows, columns, terms, panel, sums, {}, weights_of);
    });
  }

  Reg maximum_at(Int row) { return f_.advance(f_.local(numbers_.maxima), own(row)); }

  /// What is subtracted from the scores. With none above -inf yet, all weights must come out as 0.
  Reg shift_for(Reg maximum) {
    Reg lanes = b_.splat(maximum, f_.schedule.lanes);
    return b_.select(LLVMBuildFCmp(b_, LLVMRealOEQ, lanes, f_.splat(kMasked), ""), f_.splat(0),
                     lanes);
  }

  /// Applies the scale and the masks, and brings the row's earlier totals to its new maximum.
  void score(Int row, const Span& keys, Int place) {
    Reg largest = f_.splat(kMasked);
    f_.evaluate(score_cone_);
    f_.for_each_vector(keys_, keys, 1, true, {&largest}, [&](Int key) {
      const Int offset = place + (key - keys.first);
      for (const ProductEmitter& product : scores_)
        f_.define_from(product.exprs.sum, f_.advance(f_.local(product.numbers.sums), offset));
      f_.evaluate(score_cone_);
      Reg value = f_.values.vector(values().exprs.rows, 0);
      if (Reg mask = f_.values.step().mask) value = b_.select(mask, value, f_.splat(kMasked));
      f_.store_vector(value, f_.advance(f_.local(numbers_.scores), offset));
      largest = f_.apply(Fn::FastMax, {largest, value});  // A NaN still reaches the total.
    });
    Reg maximum = fold_lanes(b_, Fn::FastMax, f_.schedule.dtype, largest);
    const auto begin = [&] {
      b_.store(maximum, maximum_at(row));
      f_.store_vector(f_.splat(0), total_of(row));
    };
    f_.when(keys.first.equals(0), begin, [&] {
      Reg before = b_.load(f_.element, maximum_at(row));
      f_.when(LLVMBuildFCmp(b_, LLVMRealOLT, before, maximum, ""), [&] {
        b_.store(maximum, maximum_at(row));
        Reg factor = exp_(b_.splat(f_.apply(Fn::Sub, {before, maximum}), f_.schedule.lanes));
        const auto scale = [&](Reg at) {
          f_.store_vector(f_.apply(Fn::Mul, {f_.load_vector(at), factor}), at);
        };
        scale(total_of(row));
        f_.loop(features(), f_.constant(f_.schedule.lanes), {},
                [&](Int at) { scale(f_.advance(output_of(row), at)); });
      });
    });
  }

  void exponentiate(Int row, const Span& keys, Reg weights) {
    const int lanes = f_.schedule.lanes;
    Reg shift = shift_for(b_.load(f_.element, maximum_at(row)));
    Reg total = f_.splat(0);
    b_.repeat((keys.count() + (lanes - 1)) / lanes, {&total}, [&](Reg number) {
      const Int key = Int(b_, number) * lanes;
      Reg weight = exp_(f_.apply(Fn::Sub, {f_.load_vector(f_.advance(weights, key)), shift}));
      total = f_.apply(Fn::Add, {total, weight});
      if (!values().schedule.pairs_bfloats)
        return f_.store_vector(weight, f_.advance(weights, key));
      b_.store(b_.intrinsic("llvm.x86.avx512bf16.cvtneps2bf16.512", {}, {weight}),
               b_.offset(b_.memory_type(DType::BF16), weights, key));
    });
    f_.store_vector(f_.apply(Fn::Add, {f_.load_vector(total_of(row)), total}), total_of(row));
  }

  void finish(const Span& rows) {
    f_.loop(rows, f_.constant(1), {}, [&](Int row) {
      Reg total =
          b_.splat(fold_lanes(b_, Fn::Add, f_.schedule.dtype, f_.load_vector(total_of(row))),
                   f_.schedule.lanes);
      Reg inverse = f_.apply(Fn::Div, {f_.splat(1), total});
      if (attention().id != 0)
        inverse =
            b_.select(LLVMBuildFCmp(b_, LLVMRealOEQ, total, f_.splat(0), ""), f_.splat(0), inverse);
      f_.store_vector(inverse, total_of(row));
    });
    f_.emit_epilogue(rows, features(), [&](Int row, Int column) {
      f_.define_from(values().exprs.sum, f_.advance(output_of(row), column),
                     f_.load_vector(total_of(row)));
    });
  }

  TileFrame& f_;
  Builder& b_;
  const TileNumbers& numbers_;
  Exponential exp_;
  AxisId keys_ = 0;
  std::vector<ProductEmitter> scores_;
  std::optional<ProductEmitter> values_;
  std::vector<ExprId> score_cone_;
  std::optional<Int> first_row_;
};

}  // namespace

void emit_attention(TileFrame& frame) { AttentionEmitter(frame).run(); }

}  // namespace spotweld::cpu
