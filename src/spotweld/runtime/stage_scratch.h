#pragma once
#include <vector>

#include "spotweld/runtime/stages.h"

namespace spotweld {

/// One block of memory for the values that pass between stages.
struct StageScratch {
  std::vector<int64_t> offsets;  ///< In bytes, by temporary.
  int64_t bytes = 0;
};

/// Temporaries that no stage needs together share memory.
StageScratch lay_out_scratch(const Stages& cut);

}  // namespace spotweld
