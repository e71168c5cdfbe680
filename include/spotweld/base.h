// What the other public headers share: the namespace, and the exception.
#pragma once
#include <stdexcept>
#include <string>

#if !defined(_WIN32)
#define SPOTWELD_API __attribute__((visibility("default")))
#elif defined(SPOTWELD_BUILDING_LIBRARY)
#define SPOTWELD_API __declspec(dllexport)
#else
#define SPOTWELD_API __declspec(dllimport)
#endif

namespace spotweld {

/// Private to the library.
namespace api {
struct Access;
struct CallState;
class Compiled;
struct GraphState;
struct TargetState;
}  // namespace api

/// Write `spotweld::Graph`, not `spotweld::cxx::Graph`.
namespace cxx {

/// What every function throws for a mistake. The message names the cause.
class SPOTWELD_API Error : public std::runtime_error {
 public:
  enum class Kind {
    Invalid,      ///< Bad operands, memory, text or data.
    Index,        ///< A dimension, or an index in the data, is out of range.
    Unsupported,  ///< Spotweld cannot run this form of an op.
    Internal,     ///< Spotweld's bug.
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace cxx

// The compiler has a Graph, a Value and a Target of its own.
#ifndef SPOTWELD_BUILDING_LIBRARY
using namespace cxx;
#endif

}  // namespace spotweld
