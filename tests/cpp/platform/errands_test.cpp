#include "spotweld/platform/errands.h"

#include <gtest/gtest.h>

#include <atomic>
#include <latch>
#include <thread>

#include "spotweld/platform/cores.h"

namespace spotweld::test {
namespace {

TEST(Errands, RunBesideTheThreadThatPostedThem) {
  if (usable_cores() < 2) GTEST_SKIP() << "one core";
  std::latch both(2);
  std::atomic<int> runs = 0;
  const auto meet = [&] {
    ++runs;
    both.arrive_and_wait();
  };
  errands::post({-1}, meet);
  errands::post({-1}, meet);
  errands::run_now({-2}, meet);
  errands::finish();
  EXPECT_EQ(runs, 2);
}

TEST(Errands, OfOneKeyNeverOverlap) {
  std::atomic<int> inside = 0;
  std::atomic<int> overlaps = 0;
  const auto work = [&] {
    overlaps += inside++;
    std::this_thread::yield();
    --inside;
  };
  const auto ask = [&] {
    for (int i = 0; i < 500; ++i) {
      errands::post({-1}, work);
      errands::run_now({-1}, work);
    }
  };
  std::thread other(ask);
  ask();
  other.join();
  errands::finish();
  EXPECT_EQ(overlaps, 0);
}

TEST(Errands, AnErrorFreesItsKey) {
  EXPECT_THROW(errands::run_now({-1}, [] { throw std::runtime_error("no"); }), std::runtime_error);
  bool ran = false;
  errands::run_now({-1}, [&] { ran = true; });
  EXPECT_TRUE(ran);
}

}  // namespace
}  // namespace spotweld::test
