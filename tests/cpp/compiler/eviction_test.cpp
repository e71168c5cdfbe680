// Plans and kernels are held in bounded caches, and outlive their eviction.
#include <gmock/gmock.h>

#include <atomic>
#include <cmath>
#include <thread>

#include "harness/harness.h"
#include "spotweld/compiler/kernel_cache.h"
#include "spotweld/compiler/region.h"
#include "spotweld/cpu/target.h"
#include "spotweld/platform/thread_pool.h"
#include "spotweld/runtime/stats.h"

namespace spotweld::test {
namespace {

/// Takes a place in the cache, and no time to compile.
struct Filler final : Compilable {
  explicit Filler(int64_t number) : number{-1, number} {}

  const CacheKey& key() const override { return number; }
  std::string compile() const override { return ""; }
  std::shared_ptr<const Code> load(std::string /*binary*/) const override {
    return std::make_shared<Code>();
  }
  std::string source() const override { return ""; }

  CacheKey number;
};

void evict_every_kernel() {
  static int64_t next = 0;
  for (size_t i = 0; i < kMostKernels; ++i) code_for(Filler(next++));
}

/// Runs a plan for floor(x) on four elements, over and over, for as long as `work` takes.
template <typename Work>
void keep_running(const Executable& executable, Work work) {
  std::atomic<bool> has_begun = false;
  const std::jthread runner([&](const std::stop_token& stop) {
    ThreadPool threads(1);
    for (bool is_last = false; !is_last; has_begun = true) {
      is_last = stop.stop_requested();
      std::array<float, 4> x{0.5, 1.5, 2.5, -0.5};
      std::array<float, 4> y{};
      executable.run({std::array<void*, 1>{x.data()}, std::array<void*, 1>{y.data()}}, threads);
      EXPECT_EQ(y, (std::array<float, 4>{0, 1, 2, -1}));
    }
  });
  while (!has_begun) std::this_thread::yield();
  work();
}

TEST(Eviction, ReleasesAKernelThatNothingUses) {
  const std::weak_ptr<const Code> oldest = code_for(Filler(-1));
  EXPECT_FALSE(oldest.expired());
  evict_every_kernel();
  EXPECT_TRUE(oldest.expired());
}

TEST(Eviction, SparesAKernelThatIsRunning) {
  Graph g;
  g.output(floor(g.input(kF32, {4})));
  keep_running(Executable(g, cpu_target()), [&] {
    // Each round loads a twin of the running kernel, and unloads the one before.
    for (int round = 0; round < 3; ++round) {
      evict_every_kernel();
      const int64_t before = stats().compiled;
      EXPECT_TRUE(matches_interpreter(g, cpu_target()));
      EXPECT_EQ(stats().compiled, before + 1);
    }
  });
}

TEST(Eviction, BoundsARegionsPlansAndSparesOneThatIsRunning) {
  Region region({1, {{"floor", {{Ref{0}}}}}, {{1}}}, cpu_target());
  const auto plan_for = [&](int64_t size) {
    return region.plan_for(std::array{Argument{true, kF32, nullptr, Dims{size}, Dims{1}}});
  };
  const std::shared_ptr<const Specialization> running = plan_for(4);
  std::vector<std::weak_ptr<const Specialization>> others;
  keep_running(running->executable, [&] {
    for (int64_t size = 5; size < 2105; ++size) others.push_back(plan_for(size));
  });
  EXPECT_EQ(std::ranges::count(others, false, &std::weak_ptr<const Specialization>::expired), 2048);
  EXPECT_EQ(plan_for(2104), others.back().lock());
  EXPECT_NE(plan_for(4), running);
}

}  // namespace
}  // namespace spotweld::test
