#include <algorithm>

#include "harness/harness.h"
#include "spotweld/cpu/target.h"

namespace spotweld::test {
namespace {

/// The processor, but with so small a cache that the interpreter can afford what exceeds it.
class SmallCache final : public Target {
 public:
  Limits limits() const override {
    Limits limits = cpu_target().limits();
    limits.cached_elements = 1024;
    limits.column_width = 8;
    return limits;
  }
  std::unique_ptr<ScheduledKernel> schedule(Kernel kernel) const override {
    return cpu_target().schedule(std::move(kernel));
  }
};

/// Also compares with the interpreter.
Names schedules_in_small_cache(const Graph& graph) {
  SmallCache target;
  EXPECT_TRUE(matches_interpreter(graph, target, 1e-4));
  Names names;
  for (const KernelReport& kernel : Executable(graph, target).report())
    names.push_back(kernel.schedule);
  return names;
}

TEST(RunningSums, ANormsBackwardPassReadsItsDataOnce) {
  // Rows that are one axis, two with a ragged last chunk, and two short ones.
  for (const Layout& layout : {Layout::contiguous({2, 70, 19}), Layout{{2, 70, 19}, {19, 38, 1}},
                               Layout{{50, 3, 19}, {64, 20, 1}}}) {
    Graph g;
    const Value grad = g.input(0, kF32, layout);
    const Value x = g.input(1, kF32, layout);
    const Value scaled = grad * g.input(kF32, {19});
    const Value dx = scaled - mean(scaled, 0b100) - x * mean(scaled * x, 0b100);
    g.output(dx);
    for (const Value term : {grad * x, grad, dx}) g.output(reshape(sum(term, 0b011), {19}));
    const Names names = schedules_in_small_cache(g);
    ASSERT_EQ(names.size(), 3U);  // The others clear and add up the partial sums.
    EXPECT_EQ(names[1], "persistent");
  }
}

TEST(RunningSums, JoinAKernelThatStoresTheirTerms) {
  Graph g;
  const Value y = g.input(kF32, {130, 2, 9}) * g.input(kF32, {130, 1, 1});
  const Value total = sum(y, 0b001);
  g.output(y);
  g.output(permute(total, {2, 0, 1}));
  g.write(2, Layout::contiguous({1, 2, 9}),
          total + g.input(2, kF32, Layout::contiguous({1, 2, 9})));
  EXPECT_EQ(schedules_in_small_cache(g).at(1), "scatter");
}

TEST(RunningSums, AreNotForSumsThatTheRowsWaitFor) {
  Graph g;
  const Value x = g.input(kF32, {130, 19});
  g.output(x - sum(x, 0b01));
  EXPECT_EQ(std::ranges::count(schedules_in_small_cache(g), "scatter"), 0);
}

}  // namespace
}  // namespace spotweld::test
