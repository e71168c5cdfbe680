// The caller's memory, as Spotweld sees it.
#pragma once
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "spotweld/base.h"

namespace spotweld::cxx {

/// A Bool is one byte, which is 0 or 1.
enum class DType : uint8_t { Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64 };

/// The dtype of a C++ type. The 16-bit floats have no such type.
template <typename T>
constexpr DType dtype_of() {
  using Plain = std::remove_cv_t<T>;
  if constexpr (std::same_as<Plain, bool>) {
    return DType::Bool;
  } else if constexpr (std::same_as<Plain, uint8_t>) {
    return DType::U8;
  } else if constexpr (std::signed_integral<Plain>) {
    if (sizeof(T) > 2) return sizeof(T) == 4 ? DType::I32 : DType::I64;
    return sizeof(T) == 1 ? DType::I8 : DType::I16;
  } else {
    static_assert(std::same_as<Plain, float> || std::same_as<Plain, double>,
                  "Spotweld has no dtype for this type. For a 16-bit float, name the dtype.");
    return sizeof(T) == 4 ? DType::F32 : DType::F64;
  }
}

/// Sizes, strides, or the numbers of dimensions.
using Dims = std::vector<int64_t>;

struct Type {
  DType dtype;
  Dims sizes;

  bool operator==(const Type&) const = default;
};

/// "f32[8, 128]"
SPOTWELD_API std::string to_string(const Type& type);

/// Borrowed memory. Strides count elements, and none may be negative. With no strides it is
/// contiguous, in row-major order. A tensor made from const memory is never written.
class SPOTWELD_API Tensor {
 public:
  /// Throws for a null or misaligned pointer, and for sizes or strides that make no sense.
  Tensor(DType dtype, const void* data, Dims sizes, Dims strides = {});
  Tensor(DType dtype, void* data, Dims sizes, Dims strides = {});

  template <typename T>
    requires std::is_pointer_v<T>
  Tensor(const T& data, Dims sizes, Dims strides = {})
      : Tensor(dtype_of<std::remove_pointer_t<T>>(), data, std::move(sizes), std::move(strides)) {}

  /// From a vector, an array or a span. Also throws if that is too short.
  template <typename Range>
    requires requires(Range& range) { std::data(range) + std::size(range); }
  Tensor(Range& range, Dims sizes, Dims strides = {})
      : Tensor(std::data(range), std::move(sizes), std::move(strides)) {
    require_room(std::size(range));
  }
  template <typename T, size_t kExtent>
  Tensor(std::span<T, kExtent> span, Dims sizes, Dims strides = {})
      : Tensor(span.data(), std::move(sizes), std::move(strides)) {
    require_room(span.size());
  }

  const Type& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Dims& sizes() const { return type_.sizes; }
  const Dims& strides() const { return strides_; }
  /// The number of elements.
  int64_t count() const;
  bool is_writable() const { return is_writable_; }

  /// The first element.
  const void* address() const { return data_; }
  /// The same. Throws if T is not of the dtype, or is not const though the memory is. A void
  /// suits any dtype.
  template <typename T>
  T* data() const {
    if constexpr (std::is_void_v<T>) {
      require_access(dtype(), !std::is_const_v<T>);
    } else {
      require_access(dtype_of<T>(), !std::is_const_v<T>);
    }
    return static_cast<T*>(const_cast<void*>(data_));
  }

 private:
  void require_room(size_t elements) const;
  void require_access(DType dtype, bool writes) const;

  Type type_;
  Dims strides_;
  const void* data_;
  bool is_writable_ = false;
};

}  // namespace spotweld::cxx
