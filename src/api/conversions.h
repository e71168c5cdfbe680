// Between the public types, in the namespace cxx, and the compiler's own.
#pragma once
#include "spotweld/ir/graph.h"
#include "spotweld/support/error.h"
#include "spotweld/support/layout.h"
#include "spotweld/tensor.h"

#include "spotweld/support/dtype.h"

namespace spotweld::api {

/// Throws the public error for a caller's mistake.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw cxx::Error(cxx::Error::Kind::Invalid, fmt::format(format, std::forward<Args>(args)...));
}

cxx::Error to_public(const Error& error);

/// Runs `work`, and lets no error of the compiler's own type out.
template <typename Work>
auto with_public_errors(Work work) {
  try {
    return work();
  } catch (const Error& error) {
    throw to_public(error);
  }
}

/// Refuses a number that is no dtype's.
DType to_core(cxx::DType dtype);
inline Dims to_core(const cxx::Dims& dims) { return {dims.begin(), dims.end()}; }
inline TensorType to_core(const cxx::Type& type) {
  return {to_core(type.dtype), Layout::contiguous(to_core(type.sizes))};
}
inline cxx::DType to_public(DType dtype) { return static_cast<cxx::DType>(dtype); }
inline cxx::Type to_public(DType dtype, const Dims& sizes) { return {to_public(dtype), sizes}; }

inline Layout layout_of(const cxx::Tensor& tensor) {
  return {to_core(tensor.sizes()), to_core(tensor.strides())};
}

/// Of elements, and of their offsets. It is that of graph text, and leaves room for bytes.
constexpr int64_t kMostElements = int64_t{1} << 48;

/// Refuses a bad dtype, a negative size, and too many elements.
void require_valid(const cxx::Type& type);

}  // namespace spotweld::api
