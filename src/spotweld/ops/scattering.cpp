#include "spotweld/ops/scattering.h"

#include <algorithm>

#include "spotweld/ops/shaping.h"

namespace spotweld::ops {

void require_no_overlap(const OpCall& op, const Tensor& source) {
  const Tensor x = op.tensor(0);
  if (!is_in_place(op) || &x.storage() != &source.storage() ||
      are_disjoint(x.layout(), source.layout())) {
    return;
  }
  fail(is_dense(x.layout()) && is_dense(source.layout()) ? ErrorKind::Runtime
                                                         : ErrorKind::Unsupported,
       "the input {} overlaps the tensor written to, {}. Clone it first", to_string(source),
       to_string(x));
}

Tensor finish(const OpCall& op, Value contents, const Dims& strides) {
  Tensor x = op.tensor(0);
  if (!is_in_place(op)) return op.result(contents, x.dtype(), strides);
  op.write(x, contents);
  return x;
}

Tensor source_for(const OpCall& op, const Tensor& index) {
  Tensor source = at_least_vector(op.tensor(3));
  require_same_dtype(op.tensor(0), source);
  require_no_overlap(op, source);
  if (index.count() == 0) return source;
  if (!std::ranges::equal(index.sizes(), source.sizes(), std::less_equal()))
    reject("the index {} does not fit within the source {}", to_string(index), to_string(source));
  for (size_t d = 0; d < source.rank(); ++d) source = narrow(source, d, 0, index.size(d));
  return source;
}

Selection select_for_source(const OpCall& op, ErrorKind kind) {
  const Tensor x = op.tensor(0);
  const size_t dim = wrap_dim(op.integer(1), x.rank());
  const Tensor index = at_least_vector(op.tensor(2));
  const Tensor source = op.tensor(3);
  if (index.rank() != 1) fail(ErrorKind::Index, "the index is {}, not a vector", to_string(index));
  require_same_dtype(x, source);
  require_no_overlap(op, index);
  require_no_overlap(op, source);
  Selection selection = select_slices(op, at_least_vector(x), dim, index, kind);
  if (source.rank() != x.rank() || at_least_vector(source).sizes() != selection.sizes) {
    reject("{} indices along dimension {} of {} need a source of shape {}, but got {}",
           index.count(), dim, to_string(x), to_string(selection.sizes), to_string(source));
  }
  return selection;
}

}  // namespace spotweld::ops
