#include "spotweld/tensor.h"

#include "api/conversions.h"

namespace spotweld::cxx {

using api::refuse;
using api::to_core;

std::string to_string(const Type& type) {
  return std::string(name_of(to_core(type.dtype))) + spotweld::to_string(to_core(type.sizes));
}

Tensor::Tensor(DType dtype, const void* data, Dims sizes, Dims strides)
    : type_{dtype, std::move(sizes)}, strides_(std::move(strides)), data_(data) {
  api::require_valid(type_);
  if (strides_.empty()) strides_ = contiguous_strides(to_core(type_.sizes));
  const auto reject_strides = [&](const char* fault) {
    refuse("{} cannot have the strides {}: {}", to_string(type_),
           spotweld::to_string(to_core(strides_)), fault);
  };
  if (strides_.size() != type_.sizes.size()) reject_strides("it needs one for each dimension");
  int64_t room = api::kMostElements;
  for (size_t d = 0; d < strides_.size(); ++d) {
    const int64_t steps = std::max<int64_t>(type_.sizes[d] - 1, 0);
    if (strides_[d] < 0) reject_strides("one is negative");
    if (strides_[d] > (steps > 0 ? room / steps : api::kMostElements))
      reject_strides("they reach beyond 2^48 elements");
    room -= steps * strides_[d];
  }
  if (data == nullptr && count() > 0) refuse("the memory of {} is null", to_string(type_));
  if (const int bytes = byte_size(to_core(dtype)); reinterpret_cast<uintptr_t>(data) % bytes != 0)
    refuse("the memory of {} is not aligned to {} bytes", to_string(type_), bytes);
}

Tensor::Tensor(DType dtype, void* data, Dims sizes, Dims strides)
    : Tensor(dtype, static_cast<const void*>(data), std::move(sizes), std::move(strides)) {
  is_writable_ = true;
}

int64_t Tensor::count() const { return element_count(to_core(type_.sizes)); }

void Tensor::require_room(size_t elements) const {
  const int64_t span = span_of(type_.sizes, strides_);
  if (std::cmp_greater(span, elements)) {
    refuse("{} with strides {} spans {} elements, but its memory has {}", to_string(type_),
           spotweld::to_string(to_core(strides_)), span, elements);
  }
}

void Tensor::require_access(DType dtype, bool writes) const {
  if (dtype != type_.dtype)
    refuse("cannot read {} as {}", to_string(type_), name_of(to_core(dtype)));
  if (writes && !is_writable_) refuse("{} is const: ask for a const pointer", to_string(type_));
}

}  // namespace spotweld::cxx
