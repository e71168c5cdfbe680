// A program of its own, which links the runtime and none of the compiler. Its plan is hand-built.
#include <gmock/gmock.h>

#include <numeric>

#include "spotweld/platform/thread_pool.h"
#include "spotweld/runtime/run.h"

namespace spotweld {
namespace {

constexpr int64_t kCount = 1003;

/// Multiplies by its parameter, and reports the first negative element.
void scale(void* const* buffers, const int64_t* parameters, std::byte* /*local*/, Failure* failures,
           int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) {
    const int64_t x = static_cast<const int64_t*>(buffers[0])[i];
    if (x < 0 && failures[0].failed == 0) failures[0] = {1, x};
    static_cast<int64_t*>(buffers[1])[i] = x * parameters[0];
  }
}

struct Reverse final : Callee {
  void run(std::span<void* const> inputs, std::span<void* const> outputs,
           Threads& /*threads*/) const override {
    const auto* from = static_cast<const int64_t*>(inputs[0]);
    std::reverse_copy(from, from + kCount, static_cast<int64_t*>(outputs[0]));
  }
};

/// Triples all of its argument but the first element, and reverses that.
class HandBuiltPlan : public testing::Test {
 protected:
  HandBuiltPlan() { std::iota(x_.begin(), x_.end(), -1); }

  void run(int thread_count) {
    ThreadPool threads(thread_count);
    const Reverse reverse;
    run_plan(plan_, std::array<Symbol, 2>{scale, &reverse},
             {std::array<void*, 1>{x_.data()}, std::array<void*, 1>{y_.data()}}, threads);
  }

  Plan plan_{.outputs = {{DType::I64, Layout::contiguous({kCount})}},
             .buffers = {{Address::Base::Output},
                         {Address::Base::Workspace, 0, 64},
                         {Address::Base::Argument, 0, 8}},
             .workspace_bytes = 64 + 8 * kCount,
             .checks = {{ErrorKind::Index, "element ", " is negative", DType::I64}},
             .steps = {{"scale", Launch{{2, 1}, {3}, {0}, 0, {kCount, kCount, 16, 8, 32}}, 1},
                       {"reverse", OpaqueCall{{1}, {0}}, 1}}};
  std::vector<int64_t> x_ = std::vector<int64_t>(1 + kCount);
  std::vector<int64_t> y_ = std::vector<int64_t>(kCount, -1);
};

TEST_F(HandBuiltPlan, RunsOnAnyNumberOfThreads) {
  std::vector<int64_t> want;
  for (const int threads : {1, 2, 3, 7}) {
    std::iota(x_.begin() + 1, x_.end(), threads);
    want.clear();
    for (int64_t i = kCount; i > 0; --i) want.push_back(3 * x_[i]);
    run(threads);
    EXPECT_EQ(y_, want) << threads << " threads";
  }
}

TEST_F(HandBuiltPlan, StopsAtTheFirstElementThatFailsACheck) {
  x_[400] = -4;
  x_[900] = -9;
  EXPECT_THAT([&] { run(3); }, testing::ThrowsMessage<Error>("element -4 is negative"));
  EXPECT_THAT(y_, testing::Each(-1));
}

TEST_F(HandBuiltPlan, IsRefusedIfItIsForAnotherDevice) {
  plan_.device = kCpu + 1;
  EXPECT_THAT([&] { run(1); }, testing::ThrowsMessage<Error>(testing::HasSubstr("use enqueue")));
}

}  // namespace
}  // namespace spotweld
