#include <algorithm>
#include <array>
#include <charconv>

#include "runner/formats.h"

namespace spotweld::runner {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
/// By DType. NumPy has no bfloat16.
constexpr std::array<std::string_view, 10> kCodes{"|b1", "|u1", "|i1", "<i2", "<i4",
                                                  "<i8", "<f2", "",    "<f4", "<f8"};

/// What follows a key in the header, which is a Python dictionary.
std::string_view value_of(std::string_view header, const std::string& key) {
  const size_t at = header.find(':', header.find(key));
  if (at == std::string_view::npos) throw UsageError("its header has no " + key);
  return header.substr(std::min(header.find_first_not_of(' ', at + 1), header.size()));
}

Dims parse_shape(std::string_view text) {
  if (!text.starts_with('(') || text.find(')') == std::string_view::npos)
    throw UsageError("its shape is not a tuple");
  text = text.substr(1, text.find(')') - 1);
  Dims sizes;
  for (size_t at = 0; (at = text.find_first_not_of(", ", at)) != std::string_view::npos;) {
    const auto [end, fault] =
        std::from_chars(text.data() + at, text.data() + text.size(), sizes.emplace_back());
    if (fault != std::errc()) throw UsageError("its shape is not a tuple of integers");
    at = static_cast<size_t>(end - text.data());
  }
  return sizes;
}

}  // namespace

Array parse_npy(std::string_view file) {
  if (!file.starts_with(kMagic) || file.size() < 12) throw UsageError("it is not a .npy file");
  if (file[6] < 1 || file[6] > 3) throw UsageError("its version of the .npy format is unknown");
  const size_t start = file[6] == 1 ? 10 : 12;
  const uint64_t length = read_little_endian(file.substr(8, start - 8));
  if (length > file.size() - start) throw UsageError("it is truncated");
  const std::string_view header = file.substr(start, length);

  std::string_view code = value_of(header, "descr");
  code = code.empty() ? code : code.substr(1, code.find(code[0], 1) - 1);
  const auto* known = std::ranges::find(kCodes, code);
  if (code.empty() || known == kCodes.end()) {
    throw UsageError("its dtype is " + std::string(code.substr(0, 40)) +
                     ", and not a little-endian bool, integer or float that Spotweld has");
  }
  const Type type{static_cast<DType>(known - kCodes.begin()),
                  parse_shape(value_of(header, "shape"))};
  Dims strides;
  if (value_of(header, "fortran_order").starts_with("True")) {
    uint64_t stride = 1;
    for (const int64_t size : type.sizes)
      strides.push_back(static_cast<int64_t>(std::exchange(stride, stride * size)));
  }
  return Array::from_bytes(type, file.substr(start + length), strides);
}

std::string format_npy(const Array& array) {
  const std::string_view code = kCodes.at(static_cast<size_t>(array.type().dtype));
  if (code.empty()) throw UsageError("a .npy file cannot hold bf16. Use .safetensors");
  std::string header = "{'descr': '" + std::string(code) + "', 'fortran_order': False, 'shape': (";
  for (const int64_t size : array.type().sizes) header += std::to_string(size) + ",";
  header += ")}";
  header += std::string(63 - (header.size() + 10) % 64, ' ') + "\n";
  return (std::string(kMagic) + '\1' + '\0' + write_little_endian(header.size(), 2) + header)
      .append(array.bytes());
}

}  // namespace spotweld::runner
