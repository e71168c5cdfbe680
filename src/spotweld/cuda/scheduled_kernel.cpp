#include "spotweld/cuda/scheduled_kernel.h"

#include <utility>

#include "spotweld/cuda/codegen/gpu_kernel.h"
#include "spotweld/cuda/failures.h"
#include "spotweld/cuda/queue.h"

namespace spotweld::cuda {
namespace {

class CudaKernel final : public ScheduledKernel, DeviceKernel {
 public:
  CudaKernel(Kernel kernel, const Properties& properties, const Compiler& compiler,
             const Device* device)
      : kernel_(std::move(kernel), properties),
        toolchain_{compiler, properties.architecture},
        key_(toolchain_.key_for(kernel_.key())),
        device_(device),
        failures_(device != nullptr ? &Failures::of(*device) : nullptr) {}

  const CacheKey& key() const override { return key_; }

  std::string compile() const override { return toolchain_.compile(kernel_.source()); }

  std::shared_ptr<const Code> load(std::string binary) const override {
    return std::make_shared<GpuCode>(binary);
  }

  Symbol link(const Code& code) override {
    code_ = &static_cast<const GpuCode&>(code);
    return static_cast<const DeviceKernel*>(this);
  }

  void enqueue(const Submission& submission, Queue& queue) const override {
    const Stream stream = stream_of(StreamQueue::from(queue));
    thread_local std::vector<uint64_t> words;
    kernel_.pack({.buffers = submission.buffers,
                  .host_scalars = submission.host_scalars,
                  .failures = submission.failures,
                  .alarm = failures_->alarm(),
                  .scratch = submission.scratch},
                 words);
    for (const Grid& grid : kernel_.grids()) {
      const Function function = code_->function(*device_, grid.entry);
      function.launch({grid.blocks, grid.threads, grid.shared_bytes},
                      std::as_bytes(std::span(words)), stream);
    }
  }

  int64_t scratch_bytes() const override { return kernel_.scratch_bytes(); }

  std::string schedule_name() const override { return std::string(kernel_.schedule_name()); }

  std::string ir() const override { return kernel_.ir(); }

  std::string source() const override { return kernel_.source(); }

  std::vector<GridReport> grids() const override {
    std::vector<GridReport> grids;
    for (const Grid& grid : kernel_.grids()) {
      const Usage usage = code_->usage(grid.entry);
      grids.push_back({grid.blocks, grid.threads, grid.shared_bytes + usage.shared_bytes,
                       usage.registers, usage.spilled_bytes});
    }
    return grids;
  }

  Traffic traffic() const override { return kernel_.traffic(); }

 private:
  Stream stream_of(const StreamQueue& queue) const {
    if (device_ == nullptr)
      fail(ErrorKind::Value, "these kernels were compiled for a description of a GPU, not for one");
    if (&queue.device() != device_) {
      fail(ErrorKind::Value, "these kernels were compiled for cuda:{}, but the queue is on cuda:{}",
           device_->ordinal(), queue.device().ordinal());
    }
    return queue.stream();
  }

  GpuKernel kernel_;
  Toolchain toolchain_;
  CacheKey key_;
  const Device* device_;
  const Failures* failures_;
  const GpuCode* code_ = nullptr;
};

}  // namespace

std::unique_ptr<ScheduledKernel> make_kernel(Kernel kernel, const Properties& properties,
                                             const Compiler& compiler, const Device* device) {
  return std::make_unique<CudaKernel>(std::move(kernel), properties, compiler, device);
}

}  // namespace spotweld::cuda
