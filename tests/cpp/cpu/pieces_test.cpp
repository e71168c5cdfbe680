#include <array>
#include <numeric>

#include "harness/harness.h"
#include "spotweld/cpu/target.h"
#include "spotweld/runtime/launch.h"

namespace spotweld::test {
namespace {

TEST(Pieces, AFastTaskTakesWhatTheOthersHaveNotReached) {
  std::array<Progress, 3> progress;
  progress[2].taken = 1;
  std::vector<int> taken;
  for (const int task : {1, 0, 2})
    take_pieces(progress, task, 2, [&](int piece) { taken.push_back(piece); });
  EXPECT_EQ(taken, (std::vector{2, 3, 5, 0, 1}));
}

/// Runs the last task first, which then takes every piece.
class Backwards final : public Threads {
 public:
  int count() override { return 4; }
  void run(int tasks, Work work, void* context) override {
    while (tasks-- > 0) work(context, tasks);
  }
};

TEST(Pieces, TheFirstBadElementIsReportedWhicheverTaskMeetsIt) {
  constexpr int kCount = 2'000'000;
  Graph g;
  const Value x = g.input(DType::I32, {kCount});
  g.output(check(x, x < 300'000, ErrorKind::Value, "too large: "));
  std::vector<int32_t> input(kCount);
  std::vector<int32_t> output(kCount);
  std::iota(input.begin(), input.end(), 0);
  Backwards threads;
  try {
    Executable(g, cpu_target())
        .run({std::array<void*, 1>{input.data()}, std::array<void*, 1>{output.data()}}, threads);
    ADD_FAILURE() << "nothing was raised";
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "too large: 300000");
  }
}

}  // namespace
}  // namespace spotweld::test
