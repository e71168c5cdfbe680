#include "spotweld/platform/background_jobs.h"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <thread>

#include "spotweld/platform/cores.h"

namespace spotweld::test {
namespace {

TEST(BackgroundJobs, RunBesideTheThreadThatPostedThem) {
  if (usable_cores() < 2) GTEST_SKIP() << "one core";
  std::latch both(2);
  std::atomic<int> runs = 0;
  const auto meet = [&] {
    ++runs;
    both.arrive_and_wait();
  };
  background_jobs::post({-1}, meet);
  background_jobs::post({-1}, meet);
  background_jobs::run_now({-2}, meet);
  background_jobs::finish();
  EXPECT_EQ(runs, 2);
}

TEST(BackgroundJobs, OfOneKeyNeverOverlap) {
  std::atomic<int> inside = 0;
  std::atomic<int> overlaps = 0;
  const auto work = [&] {
    overlaps += inside++;
    std::this_thread::yield();
    --inside;
  };
  const auto ask = [&] {
    for (int i = 0; i < 500; ++i) {
      background_jobs::post({-1}, work);
      background_jobs::run_now({-1}, work);
    }
  };
  std::thread other(ask);
  ask();
  other.join();
  background_jobs::finish();
  EXPECT_EQ(overlaps, 0);
}

TEST(BackgroundJobs, AnErrorFreesItsKey) {
  EXPECT_THROW(background_jobs::run_now({-1}, [] { throw std::runtime_error("no"); }),
               std::runtime_error);
  bool ran = false;
  background_jobs::run_now({-1}, [&] { ran = true; });
  EXPECT_TRUE(ran);
}

}  // namespace
}  // namespace spotweld::test
