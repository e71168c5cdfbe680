// What the library takes from the process round it: cores, rounding, and the right to run new code.
#include <cfenv>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <thread>

#include "arrays.h"

#ifdef __linux__
#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>
#endif

namespace api_test {
namespace {

Graph thirds(const Arrays& inputs) {
  return graph_of(inputs, [](const Values& x) -> Values { return {x[0] / (x[0] * 3)}; });
}

TEST(Hosts, LentThreadsTakeTheCallersFloatingPointModeAndGetTheirOwnBack) {
  int tasks = 0;
  const Target lent = Target::cpu(3, [&](int count, const std::function<void(int)>& task) {
    const std::jthread worker([&] {
      std::fesetround(FE_UPWARD);
      for (; tasks < count; ++tasks) task(tasks);
      EXPECT_EQ(std::fegetround(), FE_UPWARD);
    });
  });
  const Arrays inputs{Array({1000000}, 1)};
  expect_near(run(compile(thirds(inputs), lent), inputs)[0], Array({1000000}, 1.0 / 3), 0);
  EXPECT_GT(tasks, 1);
}

#ifdef __linux__

/// These need a process that has made neither the default pool nor any kernel.
class FreshProcess : public testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

int64_t thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST_F(FreshProcess, OnOneCoreStartsNoThread) {
  const auto exit_with_new_threads = [] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof(one), &one);
    const int64_t before = thread_count();
    const Arrays inputs{Array({1000000}, 1)};
    run(compile(thirds(inputs)), inputs);
    _exit(static_cast<int>(thread_count() - before));
  };
  EXPECT_EXIT(exit_with_new_threads(), testing::ExitedWithCode(0), "");
}

TEST_F(FreshProcess, ThatMayNotMapExecutableMemoryIsToldSo) {
  // PR_SET_MDWE and PR_GET_MDWE, of Linux 6.3.
  constexpr int kSet = 65;
  constexpr int kGet = 66;
  if (prctl(kGet, 0L, 0L, 0L, 0L) < 0) GTEST_SKIP() << "this kernel cannot forbid it";
  const auto print_the_error = [] {
    prctl(kSet, 1L, 0L, 0L, 0L);
    const Arrays inputs{Array({10}, 1)};
    try {
      run(compile(thirds(inputs)), inputs);
    } catch (const Error& error) {
      std::cerr << error.what();
      _exit(error.kind() == Error::Kind::Unsupported ? 0 : 1);
    }
  };
  EXPECT_EXIT(print_the_error(), testing::ExitedWithCode(0),
              "^cannot load kernels: this process may not map executable memory");
}

#endif

}  // namespace
}  // namespace api_test
