// Breaks the source that Spotweld really emits, to show that the emulator would notice.
#include <gmock/gmock.h>

#include "emulator/emulator.h"
#include "harness/harness.h"
#include "spotweld/cuda/api/device.h"
#include "spotweld/cuda/codegen/gpu_kernel.h"
#include "spotweld/passes/pipeline.h"
#include "spotweld/support/error.h"

namespace spotweld::test {
namespace {

using testing::HasSubstr;

class Sabotage : public testing::TestWithParam<EmulatorOrder> {
 protected:
  Sabotage() {
    cuda::substitute_driver(EMULATOR_LIBRARY);
    emulator_set_order(GetParam(), 0);
  }
  ~Sabotage() override {
    emulator_set_order(EmulatorOrder::Varying, 0);
    cuda::substitute_driver("");
  }

  Value input(DType dtype, const Dims& sizes) {
    const Value value = graph_.input(dtype, sizes);
    argument_bytes_.push_back(bytes_of(value));
    return value;
  }

  /// Takes the last kernel that computes `result`, which must run cleanly as it is.
  void target(Value result, std::string_view schedule) {
    graph_.output(result);
    KernelSequence plan = plan_kernels(graph_, cuda::gpu_limits(device().properties()), {});
    for (const Buffer& buffer : plan.buffers) {
      bytes_.push_back(buffer.kind == Buffer::Kind::Argument ? argument_bytes_.at(buffer.index)
                                                             : bytes_of(result));
    }
    kernel_ = std::make_unique<cuda::GpuKernel>(std::move(plan.kernels.back().kernel),
                                                device().properties());
    EXPECT_EQ(kernel_->schedule_name(), schedule);
    EXPECT_EQ(fault_of(kernel_->source()), "");
  }

  /// The kernel's fault once each `from` in its source is `to`, or nothing.
  std::string fault_with(std::string_view from, std::string_view to) const {
    std::string source = kernel_->source();
    EXPECT_THAT(source, HasSubstr(from));
    for (size_t at = 0; (at = source.find(from, at)) != std::string::npos; at += to.size())
      source.replace(at, from.size(), to);
    return fault_of(source);
  }

  int skew_ = 0;  ///< The bytes by which each buffer starts into its allocation.

 private:
  static const cuda::Device& device() { return cuda::Device::get(0); }

  static int64_t bytes_of(Value value) {
    return element_count(value.sizes()) * byte_size(value.dtype());
  }

  std::string fault_of(const std::string& source) const {
    const cuda::Module module = device().load(
        device().compiler().compile(source, device().properties().architecture).image);
    std::vector<cuda::Memory> memory;
    std::vector<void*> buffers;
    for (const int64_t bytes : bytes_) {
      buffers.push_back(memory.emplace_back(device().allocate(skew_ + bytes)).get() + skew_);
      device().fill(buffers.back(), 0, bytes, {});
    }
    cuda::Bindings bindings{};
    bindings.buffers = buffers;
    std::vector<uint64_t> words;
    kernel_->pack(bindings, words);
    try {
      for (const cuda::Grid& grid : kernel_->grids()) {
        module.function(grid.entry)
            .launch({grid.blocks, grid.threads, grid.shared_bytes}, std::as_bytes(std::span(words)),
                    {});
      }
      return {};
    } catch (const Error& error) {
      return error.what();
    }
  }

  Graph graph_;
  std::vector<int64_t> argument_bytes_;
  std::vector<int64_t> bytes_;  ///< By buffer.
  std::unique_ptr<cuda::GpuKernel> kernel_;
};

TEST_P(Sabotage, APointwiseKernelNeedsItsBounds) {
  target(input(kF32, {1001}) + 1, "pointwise");
  EXPECT_THAT(fault_with("(1u << (end - first)) - 1", "(2u << (end - first)) - 1"),
              HasSubstr("offset 4004 in the nearest buffer, of 4004 bytes"));
}

TEST_P(Sabotage, AWideAccessNeedsItsTestOfAlignment) {
  skew_ = sizeof(float);
  target(input(kF32, {1001}) + 1, "pointwise");
  EXPECT_THAT(fault_with("(u64)at % kBytes == 0", "true"), HasSubstr("misaligned"));
}

TEST_P(Sabotage, ATransposeNeedsItsBarrierAndItsBounds) {
  target(permute(input(kF32, {70, 90}), {1, 0}), "transpose");
  EXPECT_THAT(fault_with("__syncthreads();", ""), HasSubstr("of shared memory, which thread"));
  EXPECT_THAT(fault_with("< in.extent", "<= in.extent"), HasSubstr("out of bounds"));
  EXPECT_THAT(fault_with("(memory + offset)", "(memory + offset) + 2"),
              HasSubstr("bytes of shared memory"));
}

TEST_P(Sabotage, ASoftmaxNeedsBothBarriersOfAFoldAndItsBounds) {
  target(softmax(input(kF32, {2, 3001}), 0b10), "persistent");
  EXPECT_THAT(fault_with("__syncthreads();  //", "//"), HasSubstr("races"));
  EXPECT_THAT(fault_with("__syncthreads();\n", "\n"), HasSubstr("races"));
  // One row's extra element is the next row's first.
  EXPECT_THAT(fault_with("< in.extent", "<= in.extent"),
              testing::AnyOf(HasSubstr("out of bounds"), HasSubstr("races")));
}

TEST_P(Sabotage, AScatterNeedsOneThreadToOwnEachAddress) {
  const Value values = input(kF32, {5, 40});
  target(scatter_add(values, {input(DType::I64, {5, 1}), positions(values.graph(), {5, 40}, 1)},
                     {3, 40}),
         "scatter");
  EXPECT_THAT(fault_with("thread = threadIdx.x", "thread = threadIdx.x / 2"), HasSubstr("races"));
}

INSTANTIATE_TEST_SUITE_P(InEachOrder, Sabotage,
                         testing::Values(EmulatorOrder::Forward, EmulatorOrder::Reverse,
                                         EmulatorOrder::Shuffled));

}  // namespace
}  // namespace spotweld::test
