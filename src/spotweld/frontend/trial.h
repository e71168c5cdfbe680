#pragma once
#include <span>
#include <utility>
#include <vector>

#include "spotweld/ops/decompose.h"

namespace spotweld {

/// What a program does with example arguments.
struct Trial {
  std::vector<std::pair<DType, Dims>> results;
  std::vector<Dims> strides;  ///< Of each result.
  std::vector<Returned> returned;
  std::vector<int> written;  ///< The arguments that it mutates.
  bool computes = false;     ///< False if it only returns its arguments, or views of them.
  int primitives = 0;        ///< Not counting reads, constants and index maps.
  bool draws = false;        ///< Whether it takes a seed.
  bool may_fail = false;     ///< Whether it checks data, such as an index's range.
};

/// Decomposes without compiling, so that a front end can tell whether a node is ours before it
/// commits to a region. Throws as `decompose` does.
Trial run_trial(const Program& program, std::span<const ArgumentSpec> arguments,
                Circumstances* circumstances = nullptr);

}  // namespace spotweld
