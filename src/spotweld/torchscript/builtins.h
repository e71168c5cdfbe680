// The ops that the executor runs itself: those on numbers and containers, and questions about
// tensors. They cost no call into the host, and let tensors go on waiting.
#pragma once
#include <optional>
#include <span>
#include <string_view>

#include "spotweld/torchscript/trace.h"

namespace spotweld::torchscript {

using Operands = std::span<const Value>;
using Outcome = std::optional<Value>;

/// Gives nothing, and changes nothing, for an overload that it does not cover or a call that must
/// fail. The host then runs the op, and raises in its own words.
using Builtin = Outcome (*)(Operands operands, Trace& trace);

/// Each is null for any other op. `kind` is as in Node.
Builtin number_builtin(std::string_view kind);
Builtin container_builtin(std::string_view kind);
Builtin tensor_builtin(std::string_view kind);

/// For an overload that returns a tensor: arithmetic on boxed sizes.
Builtin boxed_builtin(std::string_view kind);

/// Python's `==`, or nothing for values that only the host can compare.
std::optional<bool> are_equal(const Value& a, const Value& b, Depth depth = {});

/// The position that an index names among `size` items, counting a negative one from the end.
std::optional<size_t> position_of(const Value& index, size_t size);

template <size_t kCount>
Builtin find_builtin(const std::pair<std::string_view, Builtin> (&table)[kCount],
                     std::string_view kind) {
  for (const auto& [name, builtin] : table) {
    if (name == kind) return builtin;
  }
  return nullptr;
}

}  // namespace spotweld::torchscript
