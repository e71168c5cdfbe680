#pragma once
#include <span>

namespace spotweld {

/// The addresses that one run uses, by argument number and by output number.
struct Memory {
  std::span<void* const> arguments;
  std::span<void* const> outputs;
};

}  // namespace spotweld
