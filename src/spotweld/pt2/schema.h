// The small records of PyTorch's export schema, which torch/_export/serde/schema.py defines.
#pragma once
#include <nlohmann/json.hpp>

#include "spotweld/ir/graph.h"
#include "spotweld/pt2/archive.h"

namespace spotweld::pt2 {

using Json = nlohmann::json;

constexpr int64_t kStridedLayout = 7;

/// Refuses text that is nested too deeply to walk.
Json parse(std::string_view text);
Json read_json(Archive& archive, const std::string& name);

int64_t integer_of(const Json& number);
/// Infinities and NaN are written as strings.
double real_of(const Json& number);
const std::string& text_of(const Json& text);
const Json::array_t& items_of(const Json& list);

/// A union is an object with one member.
struct Choice {
  const std::string& kind;
  const Json& value;
};
Choice choice_of(const Json& object);

/// Throws Unsupported for one that we lack.
DType dtype_of(const Json& code);

/// A TensorMeta, with its examples for the sizes that are symbolic. Refuses a negative size, and a
/// tensor past our limits.
TensorType tensor_of(const Json& meta);

}  // namespace spotweld::pt2
