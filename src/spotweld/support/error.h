#pragma once
#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

namespace spotweld {

/// The first four name the exception that eager PyTorch raises for the same mistake.
enum class ErrorKind : uint8_t {
  Runtime,
  Index,
  Value,
  NotImplemented,
  Unsupported,  ///< A valid program that we generate no code for. The host runs it instead.
  Internal,     ///< Our bug, never the user's.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args);

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(kind, format, fmt::make_format_args(args...));
}

/// States an invariant of the compiler. Breaking it throws: the host process must live.
inline void ensure(bool holds, const char* invariant) {
  if (!holds) fail(ErrorKind::Internal, "expected that {}", invariant);
}

}  // namespace spotweld
