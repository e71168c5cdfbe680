#pragma once
#include <concepts>
#include <cstdint>
#include <string>

#include "spotweld/support/dtype.h"

namespace spotweld {

/// One number of a known dtype. Equality is of bits: NaN equals itself, and 0.0 is not -0.0.
class Scalar {
 public:
  Scalar() = default;
  Scalar(bool value) : dtype_(DType::Bool), bits_(value ? 1 : 0) {}
  Scalar(double value);
  template <std::integral T>
  Scalar(T value) : bits_(static_cast<int64_t>(value)) {}

  /// The least and greatest values of a dtype; infinities for floats.
  static Scalar lowest(DType dtype);
  static Scalar highest(DType dtype);

  static Scalar load(DType dtype, const void* address);
  void store(void* address) const;

  DType dtype() const { return dtype_; }
  double as_double() const;
  int64_t as_int() const;
  bool as_bool() const { return as_double() != 0; }
  int64_t bits() const { return bits_; }

  /// Converts as eager does: floats round to nearest even, integers wrap.
  Scalar to(DType dtype) const;

  bool operator==(const Scalar&) const = default;

 private:
  Scalar(DType dtype, int64_t bits) : dtype_(dtype), bits_(bits) {}

  DType dtype_ = DType::I64;
  int64_t bits_ = 0;  // An int64, or the bits of a double.
};

std::string to_string(Scalar value);

}  // namespace spotweld
