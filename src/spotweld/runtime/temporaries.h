#pragma once
#include "spotweld/passes/pipeline.h"

namespace spotweld {

/// Where the temporaries of a plan lie in one block of memory.
struct TemporaryLayout {
  Table<int64_t> offsets;  ///< In bytes, by buffer.
  int64_t bytes = 0;
};

/// A temporary takes over the memory of those whose last reader has run.
TemporaryLayout lay_out_temporaries(const KernelSequence& plan);

}  // namespace spotweld
