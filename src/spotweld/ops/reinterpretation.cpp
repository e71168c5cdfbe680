#include "spotweld/ops/reinterpretation.h"

#include <algorithm>
#include <set>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/split.h"

namespace spotweld::ops {
namespace {

DType integer_like(DType dtype) {
  switch (byte_size(dtype)) {
    case 1: return DType::U8;
    case 2: return DType::I16;
    case 4: return DType::I32;
    default: return DType::I64;
  }
}

/// The last dimension grows or shrinks to `sizes`. All of our targets store the low byte first.
Value regrouped(Value x, DType dtype, const Dims& sizes) {
  const int64_t from = int64_t{8} * byte_size(x.dtype());
  const int64_t to = int64_t{8} * byte_size(dtype);
  if (from == to) return bitcast(x, dtype);
  const Value bits = bitcast(x, integer_like(x.dtype()));
  if (from > to) {
    const Value shifts = cast(x.graph().iota(from / to) * to, bits.dtype());
    const Value pieces = cast(unsqueeze(bits, x.rank()) >> shifts, integer_like(dtype));
    return bitcast(reshape(pieces, sizes), dtype);
  }
  const auto piece = [&](int64_t at) {
    const Value narrow = slice(bits, x.rank() - 1, at, sizes.back(), to / from);
    return (cast(narrow, integer_like(dtype)) & ((int64_t{1} << from) - 1)) << (at * from);
  };
  Value joined = piece(0);
  for (int64_t at = 1; at < to / from; ++at) joined = joined | piece(at);
  return bitcast(joined, dtype);
}

/// Where the elements of `dtype` lie, counted from the first.
Layout layout_as(const Tensor& x, DType dtype) {
  Layout layout{x.sizes(), x.layout().strides};
  const int64_t from = byte_size(x.dtype());
  const int64_t to = byte_size(dtype);
  if (from == to) return layout;
  if (from < to && !x.storage().is_aligned(x.layout().offset, to / from))
    fail(ErrorKind::Unsupported, "{} may begin inside an element of {}", to_string(x),
         name_of(dtype));
  const auto is_whole = [&](int64_t count) { return count * from % to == 0; };
  if (x.rank() == 0 || layout.strides.back() != 1 || !is_whole(layout.sizes.back()) ||

      !std::all_of(layout.strides.begin(), layout.strides.end() - 1, is_whole)) {
    fail(ErrorKind::Unsupported, "{} with strides {} is not made of whole {} elements",
         to_string(x), to_string(layout.strides), name_of(dtype));
  }
  for (size_t d = 0; d + 1 < x.rank(); ++d) layout.strides[d] = layout.strides[d] * from / to;
  layout.sizes.back() = layout.sizes.back() * from / to;
  return layout;
}

}  // namespace

Tensor reinterpreted(const Tensor& x, DType dtype) {
  if (x.dtype() == DType::Bool || dtype == DType::Bool)
    fail(ErrorKind::Unsupported, "kernels keep only one bit of a bool");
  if (x.form().is_negated || x.storage().source() != nullptr ||
      (x.count() > 0 && !is_nested(x.layout()))) {
    fail(ErrorKind::Unsupported, "has no kernel for this view of {}", to_string(x));
  }
  const Layout whole = layout_as(x, dtype);
  return Tensor::reading(x, dtype, whole, [x, dtype, whole](const Layout& layout) {
    if (element_count(layout.sizes) == 0)
      return x.graph().constant(Scalar(0).to(dtype), layout.sizes);
    if (!covers(whole, layout))
      fail(ErrorKind::Unsupported, "cannot read another dtype by {}", to_string(layout.strides));
    return extract({whole, regrouped(detach(x.value()), dtype, whole.sizes)}, layout);
  });
}

void require_one_reading(const Frame& frame, const Call& call) {
  std::set<const Storage*> direct;
  std::vector<const Storage*> indirect;
  for_each_ref(call.operands, [&](Ref ref) {
    const auto* x = std::get_if<Tensor>(&frame.values.at(static_cast<size_t>(ref.id)));
    if (x == nullptr) return;
    direct.insert(&x->storage());
    if (const Tensor* source = x->storage().source()) indirect.push_back(&source->storage());
  });
  if (std::ranges::any_of(indirect, [&](const Storage* x) { return direct.contains(x); }))
    fail(ErrorKind::Unsupported, "writes to memory that it may read as another dtype");
}

}  // namespace spotweld::ops
