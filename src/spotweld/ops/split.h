// A program that kernels cannot take whole is run in pieces.
#pragma once
#include <string>
#include <vector>

#include "spotweld/ops/program.h"
#include "spotweld/support/error.h"
#include "spotweld/support/table.h"

namespace spotweld {

/// Where a program must be split, and why.
struct Split {
  enum class Kind : uint8_t {
    Boundary,   ///< The call begins a new piece.
    Refused,    ///< The host runs the call, for which there is no kernel.
    Delegated,  ///< The host runs the call, since only it gives what the caller expects.
  };

  Kind kind;
  int call;
};

class SplitError : public Error {
 public:
  SplitError(Split split, const std::string& reason)
      : Error(ErrorKind::Unsupported, reason), split(split) {}

  const Split split;
};

/// Where a program's values are made and last read.
struct Lifetimes {
  explicit Lifetimes(const Program& program);

  Table<int> first_result;  ///< By call, and one past the last.
  Table<int> last_use;      ///< By Ref. Past every call for a result of the program.
};

/// Some consecutive calls of a program, as a program.
struct Piece {
  Program program;
  std::vector<Ref> arguments = {};  ///< As the whole program names them.
  std::vector<Ref> results = {};    ///< The same. Those that later calls, or the caller, need.
};

/// The calls from `first` up to `last`.
Piece piece_of(const Program& whole, const Lifetimes& lifetimes, int first, int last);

/// Calls `visit` with each reference among the operands, lists included.
template <typename Operands, typename Visit>
void for_each_ref(Operands& operands, const Visit& visit) {
  for (auto& operand : operands) {
    if (auto* ref = std::get_if<Ref>(&operand.value)) visit(*ref);
    if (auto* list = std::get_if<Operand::List>(&operand.value)) for_each_ref(*list, visit);
  }
}

}  // namespace spotweld
