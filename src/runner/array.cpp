#include "runner/array.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <sstream>

namespace spotweld::runner {
namespace {

constexpr int64_t kMostShown = 16;
constexpr int64_t kMostElements = int64_t{1} << 40;

size_t element_bytes(DType dtype) {
  constexpr std::array<size_t, 10> kBytes{1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
  return kBytes.at(static_cast<size_t>(dtype));
}

size_t bytes_of(const Type& type) {
  int64_t bound = 1;
  for (const int64_t size : type.sizes) {
    if (size < 0 || size > kMostElements / bound)
      throw UsageError(to_string(type) + " does not have from 0 to 2^40 elements");
    bound *= std::max<int64_t>(size, 1);
  }
  const bool is_empty = std::ranges::count(type.sizes, 0) > 0;
  return is_empty ? 0 : static_cast<size_t>(bound) * element_bytes(type.dtype);
}

double widen_half(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  const double size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                      : exponent == 0 ? std::ldexp(fraction, -24)
                                      : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

}  // namespace

Array::Array(Type type, Dims strides)
    : type_(std::move(type)),
      strides_(std::move(strides)),
      bytes_(bytes_of(type_)),
      lines_(bytes_ / sizeof(Line) + 1) {}

Array Array::from_bytes(Type type, std::string_view bytes, Dims strides) {
  if (bytes_of(type) != bytes.size()) {
    throw UsageError(to_string(type) + " needs " + std::to_string(bytes_of(type)) +
                     " bytes, but has " + std::to_string(bytes.size()));
  }
  Array array(std::move(type), std::move(strides));
  bytes.copy(reinterpret_cast<char*>(array.lines_.data()), bytes.size());
  return array;
}

int64_t Array::count() const { return static_cast<int64_t>(bytes_ / element_bytes(type_.dtype)); }

double Array::element(int64_t offset) const {
  const auto read = [&](auto value) {
    std::memcpy(&value, bytes().data() + offset * sizeof value, sizeof value);
    return value;
  };
  switch (type_.dtype) {
    case DType::Bool:
    case DType::U8: return read(uint8_t());
    case DType::I8: return read(int8_t());
    case DType::I16: return read(int16_t());
    case DType::I32: return read(int32_t());
    case DType::I64: return static_cast<double>(read(int64_t()));
    case DType::F16: return widen_half(read(uint16_t()));
    case DType::BF16: return std::bit_cast<float>(uint32_t{read(uint16_t())} << 16);
    case DType::F32: return read(float());
    default: return read(double());
  }
}

std::string summarise(const Array& array) {
  std::ostringstream text;
  text.precision(array.type().dtype < DType::F16 ? 15 : 6);
  text << to_string(array.type());
  if (array.count() <= kMostShown) {
    for (int64_t i = 0; i < array.count(); ++i)
      text << (i == 0 ? ", values " : " ") << array.element(i);
    return text.str();
  }
  double least = INFINITY;
  double most = -INFINITY;
  double total = 0;
  for (int64_t i = 0; i < array.count(); ++i) {
    const double x = array.element(i);
    least = std::isnan(x) ? x : std::min(least, x);
    most = std::isnan(x) ? x : std::max(most, x);
    total += x;
  }
  text << ", min " << least << ", mean " << total / static_cast<double>(array.count()) << ", max "
       << most;
  return text.str();
}

}  // namespace spotweld::runner
