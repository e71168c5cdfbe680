#pragma once
#include <atomic>
#include <cstdint>

namespace spotweld {

/// Counters for the whole process.
struct Stats {
  std::atomic<int64_t> compiled;   ///< Kernels turned into machine code.
  std::atomic<int64_t> loaded;     ///< Kernels read from the disk cache instead.
  std::atomic<int64_t> reused;     ///< Kernels that a new plan found in memory.
  std::atomic<int64_t> launched;   ///< Kernels run.
  std::atomic<int64_t> planned;    ///< Signatures that a region had no plan for.
  std::atomic<int64_t> fallbacks;  ///< Calls of a region, or of one op in it, that the host ran.
  std::atomic<int64_t> compile_nanoseconds;
};

Stats& stats();

}  // namespace spotweld
