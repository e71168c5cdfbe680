// The views between complex tensors and their parts.
#include <algorithm>

#include "spotweld/ops/complex/table.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

Tensor viewed_as(const Tensor& x, Form form) { return x.view(x.layout()).in_form(form); }

Tensor view_as_complex(const ComplexCall& op) {
  const Tensor x = op.tensor(0);
  const auto& [sizes, strides, offset] = x.layout();
  const auto is_even = [](int64_t n) { return n % 2 == 0; };
  const bool has_pairs = x.rank() > 0 && sizes.back() == 2 && strides.back() == 1 &&
                         std::all_of(strides.begin(), strides.end() - 1, is_even) &&
                         x.storage().is_aligned(offset, 2);
  if (!has_pairs || x.form() != Form() || (x.dtype() != DType::F32 && x.dtype() != DType::F64)) {
    fail(ErrorKind::Unsupported, "{} with strides {} is not made of pairs", to_string(x),
         to_string(strides));
  }
  return viewed_as(x, {.is_complex = true});
}

Tensor view_as_real(const ComplexCall& op) {
  const Tensor z = op.tensor(0);
  if (z.form().is_conjugate) fail(ErrorKind::Unsupported, "a conjugate must be resolved first");
  return viewed_as(z, {.is_negated = z.form().is_negated});
}

Tensor part(const Tensor& z, bool is_imaginary) {
  const size_t last = z.rank() - 1;
  const bool is_negated = z.form().is_negated != (is_imaginary && z.form().is_conjugate);
  return without_dims(narrow(z, last, is_imaginary ? 1 : 0, 1), dim_set(last))
      .in_form({.is_negated = is_negated});
}

/// The tensor itself, or a copy if the sign is still to be applied.
ComplexDecomposition resolving(bool Form::* sign) {
  return [sign](const ComplexCall& op) {
    if (!(op.tensor(0).form().*sign)) return op.tensor(0);
    const auto [re, im] = op.resolved_parts(op.call().operands[0]);
    return complex_like(re, {re.value(), im.value()});
  };
}

}  // namespace

void add_complex_views(ComplexTable& table) {
  table.add({"view_as_complex"}, view_as_complex);
  table.add({"view_as_real"}, view_as_real);
  table.add({"real"}, [](const ComplexCall& op) { return part(op.tensor(0), false); });
  table.add({"imag"}, [](const ComplexCall& op) { return part(op.tensor(0), true); });
  table.add({"conj", "_conj"}, [](const ComplexCall& op) {
    Form form = op.tensor(0).form();
    form.is_conjugate = !form.is_conjugate;
    return viewed_as(op.tensor(0), form);
  });
  table.add({"resolve_conj"}, resolving(&Form::is_conjugate));
  table.add({"resolve_neg"}, resolving(&Form::is_negated));
}

}  // namespace spotweld::ops
