#include "spotweld/sparse.h"

#include "api/access.h"
#include "api/conversions.h"
#include "api/target_state.h"
#include "spotweld/sparse/cpu/multiply.h"

namespace spotweld::api {
namespace {

sparse::Dense dense_of(const cxx::Tensor& x) {
  return {{to_core(x.dtype())}, x.address(), to_core(x.sizes()), to_core(x.strides())};
}

sparse::Coo coo_of(const cxx::sparse::Coo& x) {
  const cxx::Tensor& indices = x.indices();
  return {{.sizes = {x.sizes().begin(), x.sizes().begin() + indices.sizes()[0]},
           .count = indices.sizes()[1],
           .indices = indices.data<const int64_t>(),
           .dim_stride = indices.strides()[0],
           .entry_stride = indices.strides()[1],
           .is_coalesced = x.is_coalesced()},
          dense_of(x.values())};
}

/// Takes the tensor that `make` gives on the target's threads.
template <typename Make>
cxx::sparse::Coo owned(const cxx::Target& target, Make make) {
  const auto memory = std::make_shared<sparse::CpuTensor>(
      with_public_errors([&] { return make(*Access::state(target).threads); }));
  const sparse::Coo x = memory->view();
  const cxx::Tensor indices(x.pattern.indices, {std::ssize(x.pattern.sizes), x.pattern.count});
  const cxx::Tensor values(to_public(x.values.element.dtype), x.values.data, x.values.sizes);
  cxx::sparse::Coo result(x.sizes(), indices, values, true);
  Access::memory(result) = memory;
  return result;
}

template <typename Other>
cxx::sparse::Coo product(const cxx::sparse::Coo& x, const Other& y, const cxx::Target& target) {
  return owned(target, [&](Threads& threads) { return sparse::mul(coo_of(x), y, threads); });
}

cxx::sparse::Coo coalesced(const cxx::sparse::Coo& x, const cxx::Target& target) {
  return owned(target, [&](Threads& threads) { return sparse::coalesce(coo_of(x), threads); });
}

}  // namespace
}  // namespace spotweld::api

namespace spotweld::cxx::sparse {

Coo::Coo(Dims sizes, Tensor indices, Tensor values, bool is_coalesced)
    : sizes_(std::move(sizes)),
      indices_(std::move(indices)),
      values_(std::move(values)),
      is_coalesced_(is_coalesced) {
  const std::string whole = to_string(Type{values_.dtype(), sizes_});
  if (std::ranges::any_of(sizes_, [](int64_t size) { return size < 0; }))
    api::refuse("the sparse {} has a negative size", whole);
  const Dims& shape = indices_.sizes();
  if (indices_.dtype() != DType::I64 || shape.size() != 2 || shape[0] > std::ssize(sizes_)) {
    api::refuse("the indices of a sparse {} must be i64[sparse dimensions, entries], but are {}",
                whole, to_string(indices_.type()));
  }
  Type expected{values_.dtype(), {shape[1]}};
  expected.sizes.insert(expected.sizes.end(), sizes_.begin() + shape[0], sizes_.end());
  if (values_.type() != expected) {
    api::refuse("a sparse {} with indices {} needs values {}, but got {}", whole,
                to_string(indices_.type()), to_string(expected), to_string(values_.type()));
  }
}

Coo mul(const Coo& x, const Coo& y, const Target& target) {
  return api::product(x, api::coo_of(y), target);
}

Coo mul(const Coo& x, const Tensor& y, const Target& target) {
  return api::product(x, api::dense_of(y), target);
}

Coo coalesce(const Coo& x, const Target& target) { return api::coalesced(x, target); }

}  // namespace spotweld::cxx::sparse
