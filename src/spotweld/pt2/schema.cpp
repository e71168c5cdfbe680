#include "spotweld/pt2/schema.h"

#include <limits>

namespace spotweld::pt2 {
namespace {

// docs/deployment.md states these.
constexpr int kMostNesting = 200;
constexpr size_t kMostDimensions = 32;
constexpr int64_t kMostElements = int64_t{1} << 40;

/// Before it is parsed, since each level costs memory.
void require_shallow(std::string_view text) {
  int depth = 0;
  bool is_quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    at += c == '\\' ? 1 : 0;
    is_quoted ^= c == '"';
    depth += is_quoted ? 0 : c == '[' || c == '{' ? 1 : c == ']' || c == '}' ? -1 : 0;
    if (depth > kMostNesting)
      fail(ErrorKind::Value, "its JSON is nested more than {} deep", kMostNesting);
  }
}

/// A size that depends on data has no example.
int64_t example_of(const Json& size) {
  const auto [kind, value] = choice_of(size);
  const Json& hint = kind == "as_expr" ? value.at("hint") : size;
  const int64_t example = hint.is_null() ? 2 : integer_of(choice_of(hint).value);
  if (example < 0 || example > kMostElements)
    fail(ErrorKind::Value, "a size or a stride of {} is not from 0 to 2^40", example);
  return example;
}

}  // namespace

Json parse(std::string_view text) {
  require_shallow(text);
  return Json::parse(text);
}

Json read_json(Archive& archive, const std::string& name) {
  constexpr int64_t kMostBytes = int64_t{256} << 20;
  constexpr int64_t kParsedBytesPerByte = 8;
  const Archive::File file = archive.read(name, kMostBytes);
  archive.charge(kParsedBytesPerByte * file.bytes, "parsing " + name);
  return parse(file.text());
}

int64_t integer_of(const Json& number) {
  if (!number.is_number_integer())
    fail(ErrorKind::Value, "it has a {} in place of an integer", number.type_name());
  return number.get<int64_t>();
}

double real_of(const Json& number) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (number == "Infinity") return kInfinity;
  if (number == "-Infinity") return -kInfinity;
  return number == "NaN" ? std::numeric_limits<double>::quiet_NaN() : number.get<double>();
}

const std::string& text_of(const Json& text) { return text.get_ref<const std::string&>(); }

const Json::array_t& items_of(const Json& list) { return list.get_ref<const Json::array_t&>(); }

Choice choice_of(const Json& object) {
  const auto& members = object.get_ref<const Json::object_t&>();
  if (members.size() != 1) fail(ErrorKind::Value, "a union has {} members", members.size());
  return {members.begin()->first, members.begin()->second};
}

DType dtype_of(const Json& code) {
  switch (const int64_t number = integer_of(code)) {
    case 1: return DType::U8;
    case 2: return DType::I8;
    case 3: return DType::I16;
    case 4: return DType::I32;
    case 5: return DType::I64;
    case 6: return DType::F16;
    case 7: return DType::F32;
    case 8: return DType::F64;
    case 9:
    case 10:
    case 11: fail(ErrorKind::Unsupported, "complex tensors are not supported");
    case 12: return DType::Bool;
    case 13: return DType::BF16;
    default: fail(ErrorKind::Unsupported, "the dtype with the code {} is not supported", number);
  }
}

TensorType tensor_of(const Json& meta) {
  if (integer_of(meta.at("layout")) != kStridedLayout)
    fail(ErrorKind::Unsupported, "sparse tensors are not supported");
  const Json::array_t& sizes = items_of(meta.at("sizes"));
  const Json::array_t& strides = items_of(meta.at("strides"));
  if (sizes.size() > kMostDimensions || strides.size() != sizes.size()) {
    fail(ErrorKind::Value, "a tensor has {} sizes and {} strides; the limit is {} of each",
         sizes.size(), strides.size(), kMostDimensions);
  }
  Layout layout{{}, {}, example_of(meta.at("storage_offset"))};
  double count = 1;
  double span = 0;
  for (size_t d = 0; d < sizes.size(); ++d) {
    layout.sizes.push_back(example_of(sizes[d]));
    layout.strides.push_back(example_of(strides[d]));
    const auto size = static_cast<double>(std::max<int64_t>(layout.sizes[d], 1));
    count *= size;
    span += (size - 1) * static_cast<double>(layout.strides[d]);
  }
  if (std::max(count, span) > static_cast<double>(kMostElements)) {
    fail(ErrorKind::Value, "a tensor of sizes {} passes the limit of 2^40 elements",
         to_string(layout.sizes));
  }
  return {dtype_of(meta.at("dtype")), std::move(layout)};
}

}  // namespace spotweld::pt2
