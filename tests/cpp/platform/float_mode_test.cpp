#include "spotweld/platform/float_mode.h"

#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cstdint>
#include <latch>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "spotweld/platform/thread_pool.h"

#if defined(__x86_64__) || defined(__aarch64__)

namespace spotweld {
namespace {

/// Sets the processor's own bits, as PyTorch does.
void set_flushing(bool is_on) {
#ifdef __x86_64__
  constexpr uint32_t kBits = 0x8040;
  _mm_setcsr(is_on ? _mm_getcsr() | kBits : _mm_getcsr() & ~kBits);
#else
  constexpr uint64_t kBit = 1 << 24;
  uint64_t mode = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  __asm__ volatile("msr fpcr, %0" : : "r"(is_on ? mode | kBit : mode & ~kBit));
#endif
}

/// How many of a subnormal result and a subnormal operand count as zero.
int zeros() {
  const volatile float small = 1e-20F;
  const volatile float subnormal = 1e-40F;
  const auto is_zero = [](float x) { return std::bit_cast<uint32_t>(x) == 0 ? 1 : 0; };
  return is_zero(small * small) + is_zero(subnormal * 1e30F);
}

std::array<int, 3> zeros_on_each_thread(ThreadPool& pool) {
  struct Job {
    std::latch all{3};  // So that no thread takes two tasks.
    std::array<int, 3> found{};
  } job;
  const auto work = [](void* context, int task) {
    static_cast<Job*>(context)->all.arrive_and_wait();
    static_cast<Job*>(context)->found.at(task) = zeros();
  };
  pool.run(3, work, &job);
  return job.found;
}

TEST(FloatMode, OfAPoolsWorkersIsTheCallers) {
  for (const bool at_first : {true, false}) {
    set_flushing(at_first);
    ThreadPool pool(3);  // A new thread inherits the mode.
    for (const bool later : {!at_first, at_first}) {
      set_flushing(later);
      const int expected = later ? 2 : 0;
      EXPECT_EQ(zeros_on_each_thread(pool), (std::array{expected, expected, expected}));
    }
  }
}

TEST(FloatMode, OfAThreadIsRestoredAfterATask) {
  int inside = 0;
  set_flushing(true);
  const WorkInCallersMode work([](void* found, int) { *static_cast<int*>(found) = zeros(); },
                               &inside);
  set_flushing(false);
  work(0);
  EXPECT_EQ(inside, 2);
  EXPECT_EQ(zeros(), 0);
}

}  // namespace
}  // namespace spotweld

#endif
