// A kernel as CUDA C++, with its launch shapes. Nothing in this folder needs a GPU or its
// libraries.
#pragma once
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "spotweld/cuda/properties.h"
#include "spotweld/kernel/target.h"

namespace spotweld::cuda {

Limits gpu_limits(const Properties& device);

/// One launch. Grids and blocks have one dimension, and shared memory is dynamic.
struct Grid {
  std::string_view entry;  ///< An `extern "C" __global__` function of the source.
  int blocks;
  int threads;
  int shared_bytes;
};

/// What one run gives a kernel. All but `host_scalars` are device addresses.
struct Bindings {
  std::span<void* const> buffers;  ///< The whole plan's, by id.
  /// Buffers that are one element in the host's memory. Their values travel as arguments.
  std::span<const BufferId> host_scalars;
  /// The whole plan's, by id. A kernel fills a record only if it is clear.
  Failure* failures;
  int64_t* alarm;  ///< Set to 1 after any record has been filled.
  void* scratch;   ///< `scratch_bytes()` with any contents, aligned to 16.
};

class GpuKernel {
 public:
  GpuKernel(Kernel kernel, const Properties& device);
  ~GpuKernel();

  /// Equal keys mean equal sources.
  const CacheKey& key() const;
  /// Includes no header. It must be compiled with `--fmad=false` and `--std=c++17`.
  std::string source() const;
  std::string ir() const;
  std::string_view schedule_name() const;
  Traffic traffic() const;

  /// To be launched in order, on one stream.
  std::span<const Grid> grids() const;
  int64_t scratch_bytes() const;
  /// Sets `words` to the one argument of every step: a struct, passed by value.
  void pack(const Bindings& bindings, std::vector<uint64_t>& words) const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace spotweld::cuda
