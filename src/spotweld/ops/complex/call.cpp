#include "spotweld/ops/complex/call.h"

#include <algorithm>

#include "spotweld/ir/builder.h"
#include "spotweld/ops/split.h"
#include "spotweld/ops/table.h"

namespace spotweld::ops {
namespace {

/// Where the pairs are of the complex elements at `layout`, if the one at 0 begins at `origin`.
Layout layout_of_pairs(Layout layout, int64_t origin) {
  for (int64_t& stride : layout.strides) stride *= 2;
  layout.sizes.push_back(2);
  layout.strides.push_back(1);
  layout.offset = origin + 2 * layout.offset;
  return layout;
}

/// Turns what memory holds into the elements of a tensor of this form, or the other way.
Complex with_signs(Complex z, const Form& form) {
  if (form.is_conjugate) z = conjugate(z);
  return form.is_negated ? negative(z) : z;
}

Tensor part_of(const Tensor& z, Value Complex::* part) {
  Layout whole;
  for (size_t d = 0; d + 1 < z.rank(); ++d) {
    whole.sizes.push_back(z.size(d));
    whole.strides.push_back(z.layout().strides[d] / 2);
  }
  return Tensor::reading(z, z.dtype(), whole, [z, part](const Layout& layout) {
    const Value pairs = z.storage().read(layout_of_pairs(layout, z.layout().offset));
    return with_signs(parts_of(pairs), z.form()).*part;
  });
}

Tensor copy_of(const Tensor& x) { return x.copy(x.sizes(), copy_strides(x.layout())); }

}  // namespace

const Tensor* ComplexCall::tensor_in(const Operand& operand) const {
  const Ref* ref = std::get_if<Ref>(&operand.value);
  return ref == nullptr ? nullptr : std::get_if<Tensor>(&frame_.values.at(ref->id));
}

bool ComplexCall::is_complex(const Operand& operand) const {
  if (const Tensor* tensor = tensor_in(operand)) return tensor->form().is_complex;
  if (const auto* list = std::get_if<Operand::List>(&operand.value))
    return std::ranges::any_of(*list, [&](const Operand& item) { return is_complex(item); });
  return std::holds_alternative<ComplexNumber>(operand.value) ||
         std::holds_alternative<ComplexDType>(operand.value);
}

Parts ComplexCall::parts(const Operand& operand) const {
  if (const auto* number = std::get_if<ComplexNumber>(&operand.value))
    return {Tensor::wrap(graph(), number->real), Tensor::wrap(graph(), number->imaginary)};
  const Call lone{call().op, {operand}};
  const Tensor x = with(lone).tensor(0);
  if (x.form().is_complex) return {part_of(x, &Complex::re), part_of(x, &Complex::im)};
  const Scalar zero = Scalar(0).to(x.dtype());
  if (x.is_number()) return {x, Tensor::wrap(graph(), zero)};
  const Tensor re = copy_of(x);
  return {re, Tensor::fresh(graph().constant(zero, x.sizes()), x.dtype(), re.layout().strides)};
}

Parts ComplexCall::resolved_parts(const Operand& operand) const {
  Parts both = parts(operand);
  const Tensor* z = tensor_in(operand);
  if (z == nullptr || !has_signs(*z)) return both;
  return {copy_of(both[0]), copy_of(both[1])};
}

std::vector<Tensor> ComplexCall::run_real(const std::string& op, Operand::List operands,
                                          const std::vector<Tensor>& extras) const {
  const Op* entry = op_table().find(op);
  ensure(entry != nullptr, "an op that works on each part has an entry for reals");
  const Call real{op, std::move(operands), call().result_count, call().location};
  frame_.values.insert(frame_.values.end(), extras.begin(), extras.end());
  std::vector<Tensor> results = entry->decompose(with(real)).tensors;
  frame_.values.erase(frame_.values.end() - std::ssize(extras), frame_.values.end());
  return results;
}

Tensor ComplexCall::overwrite(Value pairs) const {
  Tensor self = tensor(0);
  const Layout& layout = self.layout();
  if (!self.form().is_complex || !is_nested(layout) ||
      broadcast_sizes(layout.sizes, pairs.sizes()) != layout.sizes) {
    fail(ErrorKind::Unsupported, "its first operand cannot hold its result");
  }
  for_each_ref(call().operands, [&](Ref ref) {
    const Tensor* x = tensor_in({ref});
    if (x == nullptr || &x->storage() != &self.storage() || are_disjoint(x->layout(), layout))
      return;
    if (x->layout() != layout || x->form() != self.form())
      fail(ErrorKind::Unsupported, "an input may overlap part of the tensor written to");
  });
  write(self.in_form({}),
        has_signs(self) ? pairs_of(with_signs(parts_of(pairs), self.form())) : pairs);
  return self;
}

Tensor complex_like(const Tensor& like, const Complex& z) {
  if (like.dtype() != DType::F32 && like.dtype() != DType::F64)
    fail(ErrorKind::Unsupported, "kernels have no complex numbers of {}", name_of(like.dtype()));
  if (!is_dense(like.layout())) fail(ErrorKind::Unsupported, "its result has gaps");
  const Layout layout = layout_of_pairs(like.layout(), 0);
  return Tensor::fresh(broadcast(pairs_of(z), layout.sizes), like.dtype(), layout.strides)
      .in_form({.is_complex = true});
}

Tensor complex_view(const Tensor& z, const Layout& layout) {
  return z.view(layout_of_pairs(layout, z.layout().offset));
}

}  // namespace spotweld::ops
