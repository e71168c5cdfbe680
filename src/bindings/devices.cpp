#include "bindings/devices.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <vector>

#if SPOTWELD_CPU
#include "spotweld/cpu/peak.h"
#include "spotweld/cpu/suitability.h"
#include "spotweld/cpu/target.h"
#endif
#if SPOTWELD_CUDA
#include "spotweld/cuda/failures.h"
#include "spotweld/cuda/queue.h"
#include "spotweld/cuda/target.h"
#endif

namespace spotweld {
namespace {

#if SPOTWELD_CPU

Target& target_of_cpu() { return cpu_target(); }

std::optional<std::string> objection_to_cpu() {
  static const cpu::Machine kHost = cpu::host_machine();
  return cpu::objection_to_kernels(kHost);
}

#else

constexpr const char* kNoCpuTarget = "this build of Spotweld has no CPU target";

/// Refuses every kernel. The interpreter asks for none, so it still runs.
class AbsentTarget final : public Target {
 public:
  Limits limits() const override { refuse(); }
  std::unique_ptr<ScheduledKernel> schedule(Kernel /*kernel*/) const override { refuse(); }

 private:
  [[noreturn]] static void refuse() { fail(ErrorKind::Unsupported, "{}", kNoCpuTarget); }
};

Target& target_of_cpu() {
  static AbsentTarget target;
  return target;
}

std::optional<std::string> objection_to_cpu() { return kNoCpuTarget; }

#endif

#if SPOTWELD_CUDA

class TorchQueue final : public cuda::StreamQueue {
 public:
  TorchQueue(const TorchHost& host, DeviceId device)
      : StreamQueue(cuda::Device::get(device), {host.current_stream(device)}),
        host_(host),
        previous_(host.enter_device(device)) {}
  ~TorchQueue() override { host_.leave_device(previous_); }

  /// PyTorch gives a freed block only to later work on the stream that it was allocated on. In a
  /// capture it comes from the graph's own pool.
  std::shared_ptr<void> allocate(int64_t bytes) override {
    const nb::gil_scoped_acquire locked;
    void* data = nullptr;
    nb::object tensor = host_.allocate(nb::make_tuple(bytes), nb::make_tuple(1),
                                       host_.dtype(DType::U8), data, device().ordinal());
    return {data, [owner = tensor.release()](void* /*data*/) {
              const nb::gil_scoped_acquire relocked;
              owner.dec_ref();
            }};
  }

 private:
  const TorchHost& host_;
  DeviceId previous_;
};

void bind_cuda(nb::module_& module) {
  module.def("search_for_nvrtc_in", &cuda::search_for_compiler_in);
  module.def("raise_gpu_failures", &cuda::Failures::raise_any);
  module.def("described_gpu", [](int architecture, int multiprocessors) {
    return make_cuda_target({.architecture = architecture, .multiprocessors = multiprocessors});
  });
  module.def("cubin_of", [](const std::string& source, int architecture) {
    const std::string image = cuda::Compiler::installed().compile(source, architecture).image;
    return nb::bytes(image.data(), image.size());
  });
  module.def("substitute_driver", &cuda::substitute_driver);
}

#else

[[noreturn]] void lack_cuda() {
  fail(ErrorKind::Runtime, "this build of Spotweld has no CUDA target: SPOTWELD_CUDA was off");
}

void bind_cuda(nb::module_& module) {
  for (const char* name : {"search_for_nvrtc_in", "raise_gpu_failures"})
    module.def(name, [](const nb::args& /*ignored*/) {});
  for (const char* name : {"described_gpu", "cubin_of", "substitute_driver"})
    module.def(name, [](const nb::args& /*ignored*/) { lack_cuda(); });
}

#endif

}  // namespace

#if SPOTWELD_CUDA

Target& target_for(DeviceId device) {
  return device == kCpu ? target_of_cpu() : cuda_target(device);
}

std::unique_ptr<Queue> current_queue(const TorchHost& host, DeviceId device) {
  return std::make_unique<TorchQueue>(host, device);
}

#else

Target& target_for(DeviceId device) {
  if (device != kCpu) lack_cuda();
  return target_of_cpu();
}

std::unique_ptr<Queue> current_queue(const TorchHost& /*host*/, DeviceId /*device*/) {
  lack_cuda();
}

#endif

void bind_devices(nb::module_& module) {
  const nb::class_<Target> opaque(module, "Target");
  module.def("require_target", [](DeviceId device) { target_for(device); });
  module.attr("HAS_CPU_TARGET") = SPOTWELD_CPU != 0;
  module.def("objection_to_cpu", &objection_to_cpu);
#if SPOTWELD_CPU
  module.def("measure_peak_flops",
             [](TorchHost& host) { return cpu::measure_peak_flops(host.threads()); });
#endif
  bind_cuda(module);
}

}  // namespace spotweld
