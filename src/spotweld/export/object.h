// Writes a model out as an object file and a C header. docs/deployment.md is the manual.
#pragma once
#include <map>
#include <string>
#include <vector>

#include "spotweld/model/model.h"

namespace spotweld::aot {

struct Request {
  std::string name;         ///< What the C names begin with. It is made an identifier.
  std::string platform;     ///< "linux-x64", "linux-arm64" or "windows-x64". Empty for this one.
  std::string cpu = "all";  ///< Or "native", or one of the platform's processors.
  /// One function is built for each set. An input that is not named keeps its example's sizes.
  std::vector<std::map<std::string, std::vector<int64_t>>> sizes = {};
  int most_threads = 64;
};

struct Built {
  std::string object;
  std::string header;
  std::vector<std::string> functions;
  std::vector<std::string> processors;
  int64_t weight_bytes;
  int64_t workspace_bytes;
};

/// The `threads` pack the weights.
Built build_object(const Model& model, const Request& request, Threads& threads);

}  // namespace spotweld::aot
