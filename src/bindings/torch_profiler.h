#pragma once
#include <nanobind/nanobind.h>

#include "bindings/torch_host.h"
#include "spotweld/compiler/profiling.h"

namespace spotweld {

/// Shows kernels in `torch.profiler`. Its methods take the GIL, which a launch has let go.
class TorchProfiler final : public Profiler {
 public:
  explicit TorchProfiler(const TorchHost& host) : host_(host) {}

  void begin(const std::string& name) override;
  void end() noexcept override;

 private:
  const TorchHost& host_;
  nb::object range_;
};

}  // namespace spotweld
