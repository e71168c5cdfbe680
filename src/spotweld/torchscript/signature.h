#pragma once
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "spotweld/torchscript/host.h"

namespace spotweld::torchscript {

using Keywords = std::vector<std::pair<std::string, Value>>;

/// How a program is called.
struct Signature {
  struct Parameter {
    std::string name;
    Type type;
    std::optional<Value> fallback = {};  ///< The default.
    bool is_weight = false;  ///< A parameter or a buffer of a module, which an export passes in.
  };

  std::string name;
  std::vector<Parameter> parameters;
  size_t bound = 0;  ///< How many of them the user does not pass: 1 for a method.

  /// One value of the right type for each parameter, as Python would match them. The containers
  /// that were passed by reference are added to `loans`.
  std::vector<Value> bind(std::vector<Value> positional, Keywords keywords, const Host& host,
                          std::vector<Loan>& loans) const;
};

}  // namespace spotweld::torchscript
