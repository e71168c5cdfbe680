// What an object holds besides its driver: plans as tables of integers, kernels and weights.
#pragma once
#include <string>
#include <vector>

#include "spotweld/export/object.h"
#include "spotweld/export/processors.h"

namespace spotweld::aot {

constexpr int64_t kAlignment = 64;

/// What the function of a model returns.
enum class Status : uint8_t { Success, BadIndex, FailedCheck, NullPointer, OldProcessor };

/// The blocks of memory that a buffer can lie in. The inputs follow, and then the outputs.
enum class Block : uint8_t { Workspace, Weights, State, Seeds, FirstInput };

/// A plan is its number of steps, the offset of its tasks' memory in the workspace, and then the
/// steps, each of which has these words. A list lies elsewhere in the table.
enum class Field : uint8_t {
  Kernel,
  BufferCount,
  Buffers,  ///< A list of pairs: a block, and an offset.
  Parameters,
  CheckCount,
  Statuses,  ///< A list, by check.
  /// Of one task's memory. It has a cache line for its progress, then its records of failures, and
  /// then its local memory.
  TaskBytes,
  LocalOffset,
  Points,  ///< See Pieces for the rest.
  Line,
  Grain,
  MostTasks,
  MostPieces,
  KeepsLines,
  Count,
};
constexpr int64_t kPlanWords = 2;

/// A function of the object, for one set of sizes.
struct Entry {
  std::string function;
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs = {};
  int seed_count = 0;
  std::vector<int64_t> plans = {};  ///< Where each processor's begins in the table.
};

struct Image {
  struct Kernel {
    std::string source;  ///< LLVM IR.
    size_t processor;
  };
  /// Offsets in the weights.
  using Range = std::pair<int64_t, int64_t>;

  std::vector<Entry> entries;
  std::vector<int64_t> table;
  std::vector<Kernel> kernels;                   ///< In the order of their processors.
  std::string weights;                           ///< They begin with the state's first contents.
  std::vector<std::vector<Range>> weights_used;  ///< By processor.
  int64_t state_bytes = 0;
  int64_t workspace_bytes = 0;  ///< With room to align it.
  int64_t most_buffers = 1;
};

Image make_image(const Model& model, const Request& request, const Platform& platform,
                 Threads& threads);

}  // namespace spotweld::aot
