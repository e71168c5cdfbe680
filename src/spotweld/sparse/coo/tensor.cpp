#include "spotweld/sparse/coo/tensor.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "spotweld/ops/promotion.h"
#include "spotweld/support/error.h"

namespace spotweld::sparse {

Dims Coo::sizes() const {
  Dims sizes = pattern.sizes;
  for (size_t d = 1; d < values.sizes.size(); ++d) sizes.push_back(values.sizes[d]);
  return sizes;
}

Coo ResultSpec::view(const int64_t* indices, const void* values) const {
  Dims sizes{count};
  for (const int64_t size : block) sizes.push_back(size);
  return {{sparse_sizes, count, indices, count, 1, true},
          {element, values, sizes, contiguous_strides(sizes)}};
}

Output::Buffers CpuTensor::allocate(const ResultSpec& spec) {
  const auto count = static_cast<size_t>(spec.count);
  const auto block_bytes = static_cast<size_t>(element_count(spec.block) * spec.element.bytes());
  auto indices = std::make_unique_for_overwrite<int64_t[]>(count * spec.sparse_sizes.size());
  values_ = std::make_unique_for_overwrite<std::byte[]>(count * block_bytes);
  indices_ = std::move(indices);
  spec_ = spec;
  return {indices_.get(), values_.get()};
}

Coo CpuTensor::view() const { return spec_.view(indices_.get(), values_.get()); }

Element promote(Element a, Weight a_weight, Element b, Weight b_weight) {
  if (a_weight < b_weight) return promote(b, b_weight, a, a_weight);
  const bool decides = a_weight > b_weight && ops::can_store(b.dtype, a.dtype);
  const DType dtype = decides ? a.dtype : ops::promote(a.dtype, b.dtype);
  const bool is_complex = a.is_complex || b.is_complex;
  // There is no complex bfloat16.
  return {is_complex && dtype == DType::BF16 ? DType::F32 : dtype, is_complex};
}

int64_t checked_count(const Dims& sizes) {
  const bool is_empty = std::ranges::count(sizes, 0) > 0;
  int64_t count = is_empty ? 0 : 1;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] < 0) {
      fail(ErrorKind::Runtime, "dimension {} of shape {} is negative", d, to_string(sizes));
    }
    // Small factors spare the division.
    if ((count | sizes[d]) >> 31 != 0 && count > 1 &&
        sizes[d] > std::numeric_limits<int64_t>::max() / count) {
      fail(ErrorKind::Runtime, "the element count of shape {} overflows int64 at dimension {}",
           to_string(sizes), d);
    }
    count *= sizes[d];
  }
  return count;
}

}  // namespace spotweld::sparse
