#include "spotweld/cuda/target.h"

#include <map>
#include <mutex>
#include <utility>

#include "spotweld/cuda/codegen/gpu_kernel.h"
#include "spotweld/cuda/failures.h"
#include "spotweld/cuda/scheduled_kernel.h"

namespace spotweld {
namespace {

class CudaTarget final : public Target {
 public:
  explicit CudaTarget(const cuda::Device& device)
      : properties_(device.properties()), compiler_(device.compiler()), device_(&device) {}
  explicit CudaTarget(const cuda::Properties& properties)
      : properties_(properties), compiler_(cuda::Compiler::installed()) {}

  Limits limits() const override { return cuda::gpu_limits(properties_); }

  std::unique_ptr<ScheduledKernel> schedule(Kernel kernel) const override {
    return cuda::make_kernel(std::move(kernel), properties_, compiler_, device_);
  }

  DeviceId device() const override { return device_ != nullptr ? device_->ordinal() : 0; }

  Failure* watch(const std::vector<PlannedCheck>& checks) const override {
    return device_ != nullptr ? cuda::Failures::of(*device_).watch(checks) : nullptr;
  }

 private:
  cuda::Properties properties_;
  const cuda::Compiler& compiler_;
  const cuda::Device* device_ = nullptr;
};

}  // namespace

Target& cuda_target(DeviceId ordinal) {
  static std::mutex mutex;
  static auto* const targets = new std::map<const cuda::Device*, CudaTarget>;
  const cuda::Device& device = cuda::Device::get(ordinal);
  const std::scoped_lock lock(mutex);
  return targets->try_emplace(&device, device).first->second;
}

std::unique_ptr<Target> make_cuda_target(const cuda::Properties& properties) {
  return std::make_unique<CudaTarget>(properties);
}

}  // namespace spotweld
