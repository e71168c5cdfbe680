#include "spotweld/sparse/coo/formulas.h"

#include <array>

#include "spotweld/ir/builder.h"
#include "spotweld/ops/promotion.h"

namespace spotweld::sparse {
namespace {

Value complex_product(Value x, Value y) {
  const size_t last = x.rank() - 1;
  const auto parts_of = [&](Value z) {
    if (z.size(last) == 1) return std::array{z, z.constant_like(0)};
    return std::array{slice(z, last, 0, 1), slice(z, last, 1, 1)};
  };
  const auto [a, b] = parts_of(x);
  const auto [c, d] = parts_of(y);
  return concat({a * c - b * d, a * d + b * c}, last);
}

void describe(Element element, const Dims& block, CacheKey& key) {
  key.push_back(std::ssize(block) << 16 | element.parts() << 8 | static_cast<int>(element.dtype));
  for (const int64_t size : block) key.push_back(size);
}

}  // namespace

DType sum_dtype(DType dtype) {
  return dtype == DType::Bool ? DType::I32 : ops::compute_dtype(dtype);
}

Dims Factor::sizes(int64_t rows) const {
  Dims all{is_uniform ? 1 : rows};
  for (const int64_t size : block) all.push_back(size);
  all.push_back(element.parts());
  return all;
}

Value product_of(std::span<const Factor> factors, std::span<const Value> arrived, Element element,
                 const Dims& block) {
  const DType computed = ops::compute_dtype(element.dtype);
  const auto promoted = [&](size_t f) {
    const Value x = cast(arrived[f], factors[f].element.dtype);
    return cast(factors[f].is_scalar ? x : cast(x, element.dtype), computed);
  };
  Value product = promoted(0);
  if (factors.size() == 2)
    product = element.is_complex ? complex_product(product, promoted(1)) : product * promoted(1);
  DimSet summed = 0;
  for (size_t d = 0; d < block.size(); ++d)
    summed |= product.size(d + 1) != block[d] ? dim_set(d + 1) : 0;
  return cast(summed != 0 ? sum(product, summed) : product, element.dtype);
}

void describe_product(std::span<const Factor> factors, Element element, const Dims& block,
                      CacheKey& key) {
  describe(element, block, key);
  for (const Factor& factor : factors) {
    describe(factor.element, factor.block, key);
    key.push_back((factor.is_summed ? 1 : 0) | (factor.is_uniform ? 2 : 0) |
                  (factor.is_scalar ? 4 : 0));
  }
}

}  // namespace spotweld::sparse
