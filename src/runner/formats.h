// The bytes of tensor files. Each function throws UsageError for what it cannot take.
#pragma once
#include "runner/array.h"

namespace spotweld::runner {

Array parse_npy(std::string_view file);
std::string format_npy(const Array& array);

NamedArrays parse_safetensors(std::string_view file);
std::string format_safetensors(const NamedArrays& arrays);

/// An unsigned integer of so many bytes, with the lowest first.
inline uint64_t read_little_endian(std::string_view bytes) {
  uint64_t number = 0;
  for (size_t i = bytes.size(); i-- > 0;) number = number << 8 | static_cast<uint8_t>(bytes[i]);
  return number;
}

inline std::string write_little_endian(uint64_t number, int bytes) {
  std::string text;
  for (; bytes-- > 0; number >>= 8) text += static_cast<char>(number & 255);
  return text;
}

}  // namespace spotweld::runner
