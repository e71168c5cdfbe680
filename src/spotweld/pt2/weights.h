#pragma once
#include <map>
#include <string>
#include <vector>

#include "spotweld/model/model.h"
#include "spotweld/pt2/archive.h"

namespace spotweld::pt2 {

/// The parameters, buffers and constants of an archive.
struct StoredWeights {
  struct Stored {
    Weight weight;
    Dims strides;      ///< As the model had them, unless it was contiguous.
    std::string file;  ///< Several views of one tensor have the same.
  };

  std::vector<Stored> all;
  std::map<std::string, size_t> by_name;
};

StoredWeights read_weights(Archive& archive);

}  // namespace spotweld::pt2
