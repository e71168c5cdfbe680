#pragma once
#include <array>
#include <cstdint>
#include <string_view>

namespace spotweld {

enum class DType : uint8_t { Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64 };

constexpr bool is_float(DType dtype) { return dtype >= DType::F16; }
constexpr bool is_integer(DType dtype) { return dtype != DType::Bool && !is_float(dtype); }
constexpr bool is_unsigned(DType dtype) { return dtype <= DType::U8; }

/// The 16-bit floats are storage types: they can be moved, selected and cast, but not computed on.
constexpr bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

constexpr int byte_size(DType dtype) {
  constexpr std::array kSizes{1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes.at(static_cast<size_t>(dtype));
}

constexpr std::string_view name_of(DType dtype) {
  constexpr std::array kNames{"bool", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64"};
  return kNames.at(static_cast<size_t>(dtype));
}

}  // namespace spotweld
