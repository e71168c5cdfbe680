#pragma once
#include "api/conversions.h"
#include "spotweld/model/model.h"

namespace spotweld::api {

inline cxx::Tensor lend_weight(const Weight& weight, const std::byte* memory) {
  return {to_public(weight.type.dtype), static_cast<const void*>(memory), weight.type.layout.sizes};
}

/// Refuses contents of another type.
inline std::shared_ptr<std::byte> copy_for(const Weight& weight, std::string_view name,
                                           const cxx::Tensor& contents) {
  const cxx::Type type = to_public(weight.type.dtype, weight.type.layout.sizes);
  if (contents.type() != type)
    refuse("the weight {} is {}, but got {}", name, to_string(type), to_string(contents.type()));
  return copy_elements(contents.address(), weight.type.dtype, layout_of(contents));
}

}  // namespace spotweld::api
