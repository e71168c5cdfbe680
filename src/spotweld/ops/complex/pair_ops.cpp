// The ops that run faster on whole pairs than on each part, since memory is then read in order.
// Their entries for reals see one more dimension.
#include <algorithm>
#include <numeric>

#include "spotweld/ops/complex/table.h"

namespace spotweld::ops {
namespace {

/// A complex operand as a real tensor, which is a copy only if a sign is still to be applied.
Tensor pairs_in(const ComplexCall& op, const Operand& operand) {
  const Tensor* z = op.tensor_in(operand);
  if (z == nullptr || !z->form().is_complex)
    fail(ErrorKind::Unsupported, "mixes real and complex tensors");
  if (!has_signs(*z)) return z->in_form({});
  const auto [re, im] = op.resolved_parts(operand);
  return complex_like(re, {re.value(), im.value()}).in_form({});
}

/// Whether it is a complex tensor with a dimension and an element.
bool has_extent(const ComplexCall& op, const Operand& operand) {
  const Tensor* z = op.tensor_in(operand);
  return z != nullptr && z->form().is_complex && z->rank() > 1 && z->count() > 0;
}

/// A new complex tensor that is laid out as `z`, with the elements of `pairs`.
Tensor holding(const Tensor& z, const Tensor& pairs) {
  return pairs.copy(z.sizes(), z.layout().strides).in_form(z.form());
}

Operand dim_of(int64_t dim, const Tensor& pairs) {
  return {Scalar(wrap_dim(dim, pairs.rank() - 1))};
}

/// `entry` is the overload that takes dimensions.
ComplexDecomposition reduction(const std::string& entry) {
  return [entry](const ComplexCall& op) {
    const Operand& input = op.call().operands[0];
    Tensor by_parts = on_each_part(op, {0});
    if (!has_extent(op, input) || !by_parts.form().is_complex) return by_parts;
    const Tensor pairs = pairs_in(op, input);
    Dims dims = op.call().op == entry ? op.integers(1) : Dims();
    for (int64_t& dim : dims) dim = static_cast<int64_t>(wrap_dim(dim, pairs.rank() - 1));
    if (dims.empty()) {
      dims.resize(pairs.rank() - 1);
      std::iota(dims.begin(), dims.end(), 0);
    }
    const Operand::List operands{
        {op.first_extra()}, list_of(dims), {Scalar(false)}, {by_parts.dtype()}};
    return holding(by_parts, op.run_real(entry, operands, {pairs}).front());
  };
}

Tensor concatenate(const ComplexCall& op) {
  Tensor by_parts = on_each_part(op, {0});
  std::vector<Tensor> pieces;
  Operand::List names;
  for (const Operand& piece : std::get<Operand::List>(op.call().operands[0].value)) {
    if (!has_extent(op, piece)) return by_parts;
    names.emplace_back().value = Ref{op.first_extra().id + static_cast<int>(pieces.size())};
    pieces.push_back(pairs_in(op, piece));
  }
  const Operand::List operands{{std::move(names)}, dim_of(op.integer(1), by_parts)};
  return holding(by_parts, op.run_real("cat", operands, pieces).front());
}

/// For the ops that change their first operand, or a copy of it, by the one at `source`.
Tensor scatter(const ComplexCall& op, Operand::List operands, size_t source) {
  const bool is_in_place = op.name().ends_with('_');
  if (!has_extent(op, operands[0]) || (is_in_place && has_signs(op.tensor(0))))
    fail(ErrorKind::Unsupported, "has no kernel for this complex tensor");
  const std::vector extras{pairs_in(op, operands[0]), pairs_in(op, operands[source])};
  operands[0] = {op.first_extra()};
  operands[source] = {Ref{op.first_extra().id + 1}};
  const Tensor pairs = op.run_real(op.call().op, std::move(operands), extras).front();
  if (pairs.layout().strides.back() != 1) fail(ErrorKind::Unsupported, "would part the pairs");
  return is_in_place ? op.tensor(0) : pairs.in_form({.is_complex = true});
}

Tensor put(const ComplexCall& op) {
  const auto is_mask = [](const std::optional<Tensor>& index) {
    return index && byte_size(index->dtype()) == 1;
  };
  const std::vector<std::optional<Tensor>> indices = op.optional_tensors(1);
  if (indices.size() >= op.tensor(0).rank()) fail(ErrorKind::Unsupported, "has too many indices");
  if (std::ranges::none_of(indices, is_mask)) return scatter(op, op.call().operands, 2);
  // Under a mask, kernels put only a lone number, which a pair is not.
  Call functional = op.call();
  functional.op = "index_put";
  Tensor result = on_each_part(op.with(functional), {0, 2});
  return op.name() == functional.op ? result : op.overwrite(result.contents());
}

Tensor add_at(const ComplexCall& op) {
  Operand::List operands = op.call().operands;
  operands[1] = dim_of(op.integer(1), op.tensor(0));
  return scatter(op, std::move(operands), 3);
}

}  // namespace

void add_pair_ops(ComplexTable& table) {
  table.add({"sum", "sum.dim_IntList"}, reduction("sum.dim_IntList"));
  table.add({"mean", "mean.dim"}, reduction("mean.dim"));
  table.add({"cat"}, concatenate);
  table.add({"index_put", "index_put_"}, put);
  table.add({"index_add", "index_add_"}, add_at);
}

}  // namespace spotweld::ops
