#pragma once
#include <string>

#include "spotweld/platform/threads.h"

namespace spotweld {

/// Borrows the OpenMP threads of a library that the process has already loaded, so that kernels
/// share its workers and obey its thread count. Runs serially if that library uses no OpenMP.
class OpenMpThreads final : public Threads {
 public:
  explicit OpenMpThreads(const std::string& library);

  int count() override;
  void run(int tasks, Work work, void* context) override;

 private:
  // GCC's entry point, which LLVM's and Intel's runtimes export too.
  void (*parallel_)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*max_threads_)() = nullptr;
  int (*in_parallel_)() = nullptr;
  int (*team_size_)() = nullptr;
  int (*thread_number_)() = nullptr;
  bool found_ = false;
};

}  // namespace spotweld
