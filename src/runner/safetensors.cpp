#include <algorithm>
#include <nlohmann/json.hpp>

#include "runner/formats.h"

namespace spotweld::runner {
namespace {

using Json = nlohmann::json;

/// By DType.
constexpr std::array<std::string_view, 10> kCodes{"BOOL", "U8",  "I8",   "I16", "I32",
                                                  "I64",  "F16", "BF16", "F32", "F64"};

Dims integers_of(const Json& list) {
  const auto& items = list.get_ref<const Json::array_t&>();
  if (!std::ranges::all_of(items, &Json::is_number_unsigned))
    throw UsageError("a size or an offset is not a natural number");
  return list.get<Dims>();
}

}  // namespace

NamedArrays parse_safetensors(std::string_view file) try {
  const uint64_t length = read_little_endian(file.substr(0, 8));
  if (file.size() < 8 || length > file.size() - 8)
    throw UsageError("it is not a .safetensors file, or it is truncated");
  const Json header = Json::parse(file.substr(8, length));
  const std::string_view data = file.substr(8 + length);
  NamedArrays arrays;
  int64_t unclaimed = std::ssize(data);
  for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") continue;
    const auto code = entry.at("dtype").get<std::string>();
    const auto* known = std::ranges::find(kCodes, code);
    if (known == kCodes.end()) throw UsageError(name + " has the unsupported dtype " + code);
    const Dims range = integers_of(entry.at("data_offsets"));
    if (range.size() != 2 || range[0] < 0 || range[0] > range[1] || range[1] > std::ssize(data))
      throw UsageError(name + " does not lie within the file, which may be truncated");
    if ((unclaimed -= range[1] - range[0]) < 0) throw UsageError("its tensors overlap");
    const Type type{static_cast<DType>(known - kCodes.begin()), integers_of(entry.at("shape"))};
    arrays.emplace_back(name, Array::from_bytes(type, data.substr(range[0], range[1] - range[0])));
  }
  return arrays;
} catch (const Json::exception& error) {
  throw UsageError("its header is malformed: " + std::string(error.what()).substr(0, 200));
}

std::string format_safetensors(const NamedArrays& arrays) {
  Json header = Json::object();
  size_t end = 0;
  for (const auto& [name, array] : arrays) {
    header[name] = {{"dtype", kCodes.at(static_cast<size_t>(array.type().dtype))},
                    {"shape", array.type().sizes},
                    {"data_offsets", {end, end + array.bytes().size()}}};
    end += array.bytes().size();
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  std::string file = write_little_endian(text.size(), 8) + text;
  for (const auto& [name, array] : arrays) file += array.bytes();
  return file;
}

}  // namespace spotweld::runner
