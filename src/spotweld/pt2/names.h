// Names for the leaves of nested inputs and outputs: "images", "batch.mask", "output.0".
#pragma once
#include <map>
#include <string>
#include <vector>

#include "spotweld/pt2/schema.h"

namespace spotweld::pt2 {

struct LeafNames {
  std::vector<std::string> inputs;  ///< Of those that are not tensors too. No two are equal.
  std::vector<std::string> outputs;
  /// The inputs, by each path that a guard may use for them.
  std::map<std::string, size_t> paths;
};

LeafNames name_leaves(const Json& graph_module);

}  // namespace spotweld::pt2
