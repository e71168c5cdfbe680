// What the compiler knows of a device. None of them names one.
#pragma once
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spotweld/kernel/kernel.h"
#include "spotweld/runtime/symbols.h"
#include "spotweld/support/lru_cache.h"

namespace spotweld {

class Graph;
struct Node;
struct TypedCall;  // In ops/typed_call.h.

/// The sizes at which one way to run a reduction gives way to another. They never depend on the
/// number of threads, so neither does the order in which anything is added up.
struct Limits {
  /// So many independent rows keep the device busy. With fewer, a longer row is cut into chunks.
  int64_t enough_rows;
  int64_t longest_row;
  /// So many neighbouring columns are reduced together.
  int64_t column_width;
  /// A taller column is not read twice by one task.
  int64_t tallest_column;
  /// The same, in a wider tensor of more than `cached_elements`. That is better read in bands.
  int64_t tallest_scattered_column;
  int64_t cached_elements;
  /// The least work that is worth a chunk.
  int64_t chunk_elements;
  /// A broadcast value up to this size is computed once by each task.
  int64_t table_elements;
  /// The most tasks that cutting one reduction should make.
  int64_t most_chunks = 64;
  /// Of the vectors in which contractions are tiled. 0 if they become plain reductions.
  int tile_vector_bytes = 0;
  int tile_vectors = 0;  ///< In a row of the best tile.
  /// Whether tiles can multiply bfloats in pairs, without widening them first.
  bool pairs_bfloats = false;
};

/// A kernel's machine code, for any sizes and numbers.
class Code {
 public:
  virtual ~Code() = default;
};

/// Code that lies in this process's memory, where a sampling profiler will meet it.
class NativeCode : public Code {
 public:
  NativeCode(uintptr_t address, uint64_t bytes) : address(address), bytes(bytes) {}

  const uintptr_t address;
  const uint64_t bytes;
};

/// What the caches of code take.
class Compilable {
 public:
  virtual ~Compilable() = default;

  /// Those with equal keys can run each other's code, so the key names the device's model too.
  virtual const CacheKey& key() const = 0;
  /// What the target's compiler is given.
  virtual std::string source() const = 0;
  /// Machine code that holds no address, so that another process can load it.
  virtual std::string compile() const = 0;
  virtual std::shared_ptr<const Code> load(std::string binary) const = 0;
};

/// One launch of a grid of threads, as `explain` shows it.
struct GridReport {
  int blocks;
  int threads;       ///< In each block.
  int shared_bytes;  ///< For each block.
  int registers;     ///< For each thread. 0 if the compiler did not say.
  int spilled_bytes;
};

/// The bytes of memory that a kernel reads and writes, as its schedule suggests.
struct Traffic {
  int64_t moved = 0;    ///< If a cache serves repeats within a pass over a row, and no others.
  int64_t touched = 0;  ///< If it serves them all.
};

/// A kernel with its schedule, sizes and numbers.
class ScheduledKernel : public Compilable {
 public:
  /// Its step in a plan for the CPU. Nothing on an accelerator.
  virtual std::optional<Launch> launch() const { return std::nullopt; }
  /// What that step runs. It is valid for as long as this and `code` are.
  virtual Symbol link(const Code& code) = 0;
  /// The size of Submission::scratch.
  virtual int64_t scratch_bytes() const { return 0; }

  virtual std::string schedule_name() const = 0;
  virtual std::string ir() const = 0;
  /// Once it is linked.
  virtual std::vector<GridReport> grids() const { return {}; }
  virtual Traffic traffic() const { return {}; }
};

class Target {
 public:
  virtual ~Target() = default;

  virtual Limits limits() const = 0;
  virtual std::unique_ptr<ScheduledKernel> schedule(Kernel kernel) const = 0;

  /// Those that frozen weights are packed for. Several targets can then share one copy.
  virtual Limits packing_limits() const { return limits(); }
  /// False if its plans are only written out. Their kernels are then neither compiled nor loaded.
  virtual bool runs_here() const { return true; }

  virtual DeviceId device() const { return kCpu; }
  /// On an accelerator: a record for each check, which `Queue::raise_failures` will look at. They
  /// last as long as the process, since recorded work may run again at any time.
  virtual Failure* watch(const std::vector<PlannedCheck>& /*checks*/) const { return nullptr; }

  /// Runs any routine but a Loop, on contiguous tensors. Null if the target cannot.
  virtual std::unique_ptr<Callee> routine(const Graph& /*graph*/, const Node& /*node*/) const {
    return nullptr;
  }

  /// Whether `provide` should be offered the calls of an op, such as "layer_norm". "matmul" stands
  /// for each matrix product, whichever op or gradient made it. By default a target is offered
  /// nothing, and receives only kernels of primitives.
  virtual bool provides(std::string_view /*op*/) const { return false; }
  /// Makes the call an opaque one. It may give the call's tensors other dense strides, which they
  /// will then have. Null to have the call generated after all: for its dtypes or sizes, say.
  virtual std::unique_ptr<Callee> provide(TypedCall& /*call*/) const { return nullptr; }
};

}  // namespace spotweld
