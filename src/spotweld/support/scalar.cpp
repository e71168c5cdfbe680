#include "spotweld/support/scalar.h"

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace spotweld {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

uint16_t to_bfloat_bits(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float from_bfloat_bits(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t to_half_bits(float value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::abs(value);
  if (std::isnan(value)) return static_cast<uint16_t>(sign | 0x7e00);
  if (size >= 65520.0F) return static_cast<uint16_t>(sign | 0x7c00);
  const int exponent = size < 0x1p-14F ? -14 : std::ilogb(size);
  // The leading bit of the significand carries into the exponent field.
  const auto significand = static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  return static_cast<uint16_t>(sign | (((exponent + 14) << 10) + significand));
}

double from_half_bits(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31) size = fraction == 0 ? kInfinity : std::nan("");
  return (bits & 0x8000) != 0 ? -size : size;
}

/// A float that does not fit gives the lowest integer, as x86 does.
template <typename Int>
int64_t truncate(double value) {
  constexpr auto kLowest = std::numeric_limits<Int>::min();
  const double whole = std::trunc(value);
  const bool fits = whole >= static_cast<double>(kLowest) && whole < -static_cast<double>(kLowest);
  return fits ? static_cast<int64_t>(whole) : kLowest;
}

int64_t wrap(int64_t value, DType dtype) {
  const int unused = 64 - 8 * byte_size(dtype);
  return dtype == DType::U8 ? value & 0xff : (value << unused) >> unused;
}

template <typename T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

}  // namespace

Scalar::Scalar(double value) : dtype_(DType::F64), bits_(std::bit_cast<int64_t>(value)) {}

Scalar Scalar::lowest(DType dtype) {
  if (is_float(dtype)) return Scalar(-kInfinity).to(dtype);
  return {dtype, is_unsigned(dtype) ? 0 : ~highest(dtype).bits_};
}

Scalar Scalar::highest(DType dtype) {
  if (is_float(dtype)) return Scalar(kInfinity).to(dtype);
  if (is_unsigned(dtype)) return Scalar(255).to(dtype);
  return {dtype, std::numeric_limits<int64_t>::max() >> (64 - 8 * byte_size(dtype))};
}

double Scalar::as_double() const {
  return is_float(dtype_) ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
}

int64_t Scalar::as_int() const { return is_float(dtype_) ? truncate<int64_t>(as_double()) : bits_; }

Scalar Scalar::to(DType dtype) const {
  if (dtype == DType::Bool) return as_bool();
  if (is_integer(dtype)) {
    const bool through_int32 = is_float(dtype_) && dtype != DType::I64 && dtype != DType::U8;
    return {dtype, wrap(through_int32 ? truncate<int32_t>(as_double()) : as_int(), dtype)};
  }
  const float single =
      is_float(dtype_) ? static_cast<float>(as_double()) : static_cast<float>(bits_);
  double value = as_double();
  if (dtype == DType::F32) value = single;
  if (dtype == DType::BF16) value = from_bfloat_bits(to_bfloat_bits(single));
  if (dtype == DType::F16) value = from_half_bits(to_half_bits(single));
  return {dtype, std::bit_cast<int64_t>(value)};
}

Scalar Scalar::load(DType dtype, const void* address) {
  const auto real = [dtype](double value) { return Scalar(dtype, std::bit_cast<int64_t>(value)); };
  switch (dtype) {
    case DType::Bool: return read<uint8_t>(address) != 0;
    case DType::U8:
    case DType::I8: return {dtype, wrap(read<uint8_t>(address), dtype)};
    case DType::I16: return {dtype, read<int16_t>(address)};
    case DType::I32: return {dtype, read<int32_t>(address)};
    case DType::I64: return read<int64_t>(address);
    case DType::F16: return real(from_half_bits(read<uint16_t>(address)));
    case DType::BF16: return real(from_bfloat_bits(read<uint16_t>(address)));
    case DType::F32: return real(read<float>(address));
    case DType::F64: break;
  }
  return read<double>(address);
}

void Scalar::store(void* address) const {
  const auto single = static_cast<float>(as_double());
  switch (dtype_) {
    case DType::Bool:
    case DType::U8:
    case DType::I8: return write(address, static_cast<uint8_t>(bits_));
    case DType::I16: return write(address, static_cast<int16_t>(bits_));
    case DType::I32: return write(address, static_cast<int32_t>(bits_));
    case DType::F16: return write(address, to_half_bits(single));
    case DType::BF16: return write(address, to_bfloat_bits(single));
    case DType::F32: return write(address, single);
    case DType::I64:
    case DType::F64: return write(address, bits_);
  }
}

std::string to_string(Scalar value) {
  if (value.dtype() == DType::Bool) return value.as_bool() ? "true" : "false";
  if (is_integer(value.dtype())) return std::to_string(value.as_int());
  if (value.dtype() == DType::F64) return fmt::format("{}", value.as_double());
  return fmt::format("{}", static_cast<float>(value.as_double()));
}

}  // namespace spotweld
