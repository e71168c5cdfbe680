#pragma once
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "spotweld/torchscript/text/type.h"

namespace spotweld::torchscript {

/// An op's signature. It has no defaults, since a graph passes every operand.
struct Schema {
  struct Parameter {
    std::string name;
    Type type;
    bool is_keyword_only = false;
  };

  std::string name;      ///< "aten::add"
  std::string overload;  ///< "Tensor", or empty.
  std::vector<Parameter> parameters;
  std::vector<Type> results;
  bool is_variadic = false;  ///< It takes more operands than it lists.

  bool takes(std::span<const Type* const> operands) const;
};

/// Reads "aten::add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor".
Schema parse_schema(std::string_view text);

}  // namespace spotweld::torchscript
