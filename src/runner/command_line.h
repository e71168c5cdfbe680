#pragma once
#include <optional>
#include <string>
#include <vector>

#include "spotweld/graph.h"

namespace spotweld::runner {

struct Request {
  std::string model;
  std::vector<std::string> inputs;
  std::string output;
  std::string weights;
  std::vector<std::string> gradients;
  std::string differentiated;
  LoadOptions options;
  int threads = 0;  ///< For one on each core.
  std::optional<uint64_t> seed;
  bool describes = false;
  bool explains = false;
  bool times = false;
  double seconds = 2;
};

/// Nothing if it has printed the help or the version. Throws UsageError.
std::optional<Request> parse_command_line(int count, char** words);

}  // namespace spotweld::runner
