// Ops that combine values, by a named reduction, at positions held in another tensor.
#include <algorithm>

#include "spotweld/ops/dependence.h"
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/scattering.h"

namespace spotweld::ops {
namespace {

struct Combination {
  Fn combine;
  bool includes_base = true;
  bool is_mean = false;
};

/// The reduction that operand 4 names, which must be one of `known`.
Combination combination_of(const OpCall& op, std::initializer_list<std::string_view> known) {
  const std::string& name = op.text(4);
  if (std::ranges::count(known, name) == 0) reject("it has no reduction called {}", name);
  Combination how{Fn::Add, !op.has(5) || op.flag(5), name == "mean"};
  if (name == "prod" || name == "multiply") how.combine = Fn::Mul;
  if (name.ends_with("max")) how.combine = Fn::Max;
  if (name.ends_with("min")) how.combine = Fn::Min;
  if (op.tensor(0).dtype() == DType::Bool) {
    if (how.is_mean) fail(ErrorKind::NotImplemented, "bools have no mean");
    if (how.combine == Fn::Add) how.combine = Fn::Max;  // A sum of bytes could wrap to zero.
  }
  return how;
}

/// Equal extremes share their gradient. As in eager, an element of the base that equals the result
/// counts among them even if it is not included.
Derivative::Rule extreme_gradient(size_t dim, bool includes_base) {
  return [dim, includes_base](Value grad, Value y, std::span<const Value> inputs) {
    const std::vector<Value> where = positions_with(inputs[2], dim);
    const Value in_base = cast(eq(inputs[0], y), grad.dtype());
    const Value in_values = cast(eq(inputs[1], gather(y, where)), grad.dtype());
    const Value share = grad / (in_base + scatter_add(in_values, where, y.sizes()));
    const Value own = in_base * share;
    return std::vector{includes_base ? own : update(own, where, own.constant_like(0)),
                       in_values * gather(share, where), Value()};
  };
}

/// A factor's slope is the product of the others. For a factor of zero, that is the product of
/// those that are not zero, times the other zero if there is one: its value counts at second order.
Value product_into(Value base, Value values, Value index, size_t dim) {
  const auto rule = [dim](Value grad, Value y, std::span<const Value> inputs) {
    const std::vector<Value> where = positions_with(inputs[2], dim);
    const auto total = [&](const auto& term) {
      return term(inputs[0]) + scatter_add(term(inputs[1]), where, y.sizes());
    };
    const auto unless_zero = [](Value x) { return select(eq(x, 0), 1, x); };
    const Value rest = product_into(unless_zero(inputs[0]), unless_zero(inputs[1]), inputs[2], dim);
    const Value zero_count = total([](Value x) { return cast(eq(x, 0), x.dtype()); });
    const Value zeros = total([](Value x) { return select(eq(x, 0), x, 0); });
    const auto gradient = [&](Value x, const auto& at) {
      const Value other_zero =
          select(eq(at(zero_count), 2), at(zeros) - x, cast(eq(at(zero_count), 1), x.dtype()));
      return at(grad) * select(eq(x, 0), at(rest) * other_zero, at(y) / unless_zero(x));
    };
    return std::vector{gradient(inputs[0], [](Value x) { return x; }),
                       gradient(inputs[1], [&](Value x) { return gather(x, where); }), Value()};
  };
  const Value product = update(base, positions_with(index, dim), values, Fn::Mul);
  return is_float(base.dtype()) ? with_derivative(product, {base, values, index}, rule) : product;
}

/// Eager rounds the mean of integers down.
Value mean_of(Value total, Value count) {
  if (is_float(total.dtype())) return total / count;
  return total / count - cast(total % count < 0, total.dtype());
}

/// `selection` differs from each value's own position only along `dim`.
Tensor combine_into(const OpCall& op, const Combination& how, const Selection& selection,
                    size_t dim, Value values) {
  const Tensor x = op.tensor(0);
  const Dims strides = contiguous_strides(x.sizes());
  op.require_cpu();
  if (element_count(selection.sizes) == 0)
    return finish(op, depending_on(x.value(), {values}), strides);
  if (is_in_place(op) && Storage::dwarfs(x.count(), element_count(selection.sizes)))
    op.decline("changes a small part of a large tensor");

  const auto start_from = [&](Value base) {
    const Value identity = base.constant_like(identity_of(how.combine, base.dtype()));
    return how.includes_base ? base : selection.assign_to(base, identity);
  };
  const Value base = at_least_vector(x).operand();
  const Value index = broadcast(selection.where[dim], selection.sizes);
  values = broadcast(values, selection.sizes);
  Value result;
  if (how.combine == Fn::Add) {
    result = selection.add_to(start_from(base), values);
  } else if (how.combine == Fn::Mul) {
    result = product_into(start_from(base), values, index, dim);
  } else {
    result = with_derivative(update(start_from(base), selection.where, values, how.combine),
                             {base, values, index}, extreme_gradient(dim, how.includes_base));
  }
  if (how.is_mean) {
    const Value one = values.constant_like(1);
    result = mean_of(result, selection.add_to(start_from(broadcast(one, base.sizes())), one));
  }
  return finish(op, reshape(result, x.sizes()), strides);
}

/// (self, dim, index, src, reduce, ...). The source may be a number.
Tensor combine_along(const OpCall& op, const Combination& how) {
  const Tensor x = at_least_vector(op.tensor(0));
  const size_t dim = wrap_dim(op.integer(1), x.rank());
  const Tensor index = at_least_vector(op.tensor(2));
  require_no_overlap(op, index);
  const Value values = op.is_tensor(3) ? source_for(op, index).operand()
                                       : cast(op.parameter(3, x.dtype()), compute_dtype(x.dtype()));
  const Selection nothing{index.sizes(), {}};
  return combine_into(op, how, index.count() == 0 ? nothing : select_along(op, x, dim, index), dim,
                      values);
}

Tensor scatter_reduce(const OpCall& op) {
  return combine_along(op,
                       combination_of(op, {"sum", "mean", "prod", "amax", "amin", "max", "min"}));
}

Tensor scatter_with_reduction(const OpCall& op) {
  return combine_along(op, combination_of(op, {"add", "multiply"}));
}

Tensor index_reduce(const OpCall& op) {
  const Combination how = combination_of(op, {"mean", "prod", "amax", "amin"});
  const Selection selection = select_for_source(op, ErrorKind::Index);
  require_dtype(op.tensor(0).dtype(), Takes::Numbers);
  return combine_into(op, how, selection, wrap_dim(op.integer(1), op.tensor(0).rank()),
                      op.tensor(3).operand());
}

}  // namespace

void add_scatter_reductions(Table& table) {
  const auto add = [&](std::string_view name, const Decomposition& decompose) {
    table.add({name}, decompose);
    table.add_mutating({in_place_name(name)}, decompose);
  };
  add("scatter_reduce.two", scatter_reduce);
  add("scatter.reduce", scatter_with_reduction);
  add("scatter.value_reduce", scatter_with_reduction);
  add("index_reduce", index_reduce);
}

}  // namespace spotweld::ops
