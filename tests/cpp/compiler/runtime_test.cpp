#include <gmock/gmock.h>

#include <thread>

#include "harness/harness.h"
#include "spotweld/compiler/region.h"
#include "spotweld/cpu/target.h"
#include "spotweld/platform/thread_pool.h"
#include "spotweld/runtime/stats.h"

namespace spotweld::test {
namespace {

TEST(KernelCache, ServesOtherSizesAndNumbers) {
  const auto compile = [](const Dims& sizes, double scale) {
    Graph g;
    g.output(softmax(g.input(kF32, sizes) * scale + g.input(kF32, {sizes.back()}), dim_set(2)));
    EXPECT_TRUE(matches_interpreter(g, cpu_target()));
  };
  compile({2, 5, 40}, 0.25);
  const int64_t before = stats().compiled;
  compile({3, 7, 64}, 3);
  compile({9, 2, 131}, -0.5);
  EXPECT_EQ(stats().compiled, before);
}

TEST(LruCache, ForgetsWhatWasUsedLongestAgo) {
  LruCache<int> cache(2);
  cache.insert({1}, std::make_shared<int>(10));
  cache.insert({2}, std::make_shared<int>(20));
  const std::shared_ptr<int> evicted = cache.find({2});
  cache.find({1});
  cache.insert({3}, std::make_shared<int>(30));
  EXPECT_EQ(cache.find({2}), nullptr);
  EXPECT_EQ(*cache.find({1}), 10);
  EXPECT_EQ(*evicted, 20);
}

TEST(Region, PlansAgainOnlyForANewSignature) {
  const Program add_to_first{2, {{"add_.Tensor", {{Ref{0}}, {Ref{1}}, {Scalar(1)}}}}, {}};
  Region region(add_to_first, cpu_target());
  std::array<float, 16> memory{};
  const Dims four{4};
  const Dims one{1};
  const auto plan_at = [&](size_t first, size_t second) {
    return region.plan_for(std::array{Argument{true, kF32, &memory.at(first), four, one},
                                      Argument{true, kF32, &memory.at(second), four, one}});
  };
  EXPECT_EQ(plan_at(0, 4), plan_at(12, 2));
  EXPECT_NE(plan_at(0, 4), plan_at(0, 0));
  EXPECT_EQ(plan_at(0, 0), plan_at(8, 8));
}

TEST(Executable, ReportsTheFirstBadIndexAndWorksAfterwards) {
  Graph g;
  const Value table = g.input(kF32, {3});
  const Value index = g.input(DType::I64, {200'000});
  g.output(gather(
      table, {check(index, (index >= 0) & (index < 3), ErrorKind::Index, "index ", " is bad")}));
  const Executable program(g, cpu_target());
  EXPECT_EQ(program.kernel_count(), 1);

  std::array<float, 3> values{5, 6, 7};
  std::vector<int64_t> indices(200'000, 2);
  std::vector<float> result(indices.size());
  ThreadPool threads(3);
  const auto run = [&] {
    program.run(
        {std::array<void*, 2>{values.data(), indices.data()}, std::array<void*, 1>{result.data()}},
        threads);
  };
  indices[90'001] = -(int64_t{1} << 40);
  indices[199'999] = 3;
  EXPECT_THAT(run, testing::ThrowsMessage<Error>("index -1099511627776 is bad"));
  indices[90'001] = indices[199'999] = 2;
  run();
  EXPECT_EQ(result, std::vector<float>(indices.size(), 7));
}

TEST(Executable, CompilesAndRunsOnManyThreadsAtOnce) {
  std::vector<std::jthread> threads;
  for (int64_t thread = 0; thread < 4; ++thread) {
    threads.emplace_back([thread] {
      Graph g;
      g.output(normalize(exp(g.input(kF32, {40 + thread, 900})),
                         dim_set(static_cast<size_t>(thread % 2))));
      EXPECT_TRUE(matches_interpreter(g, cpu_target()));
    });
  }
}

}  // namespace
}  // namespace spotweld::test
