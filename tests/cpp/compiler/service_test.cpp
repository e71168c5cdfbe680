// Life in a server: threads, forks, scarce memory, long uptimes and large programs.
#include <gmock/gmock.h>
#include <malloc.h>
#include <pthread.h>

#include <atomic>
#include <cmath>
#include <fstream>
#include <latch>
#include <thread>

#include "harness/child.h"
#include "harness/harness.h"
#include "spotweld/compiler/backward_regions.h"
#include "spotweld/cpu/target.h"
#include "spotweld/ir/parser.h"
#include "spotweld/ir/printer.h"
#include "spotweld/kernel/target.h"
#include "spotweld/passes/pipeline.h"
#include "spotweld/platform/thread_pool.h"
#include "spotweld/runtime/stats.h"

namespace {
/// When it counts down to 0, that allocation fails.
thread_local int64_t allocations_left = -1;
}  // namespace

#ifndef SPOTWELD_SANITIZED_THREAD  // Its own cannot be replaced.
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return allocations_left-- == 0 ? nullptr : std::malloc(bytes);
}
void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
#endif

namespace spotweld::test {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// abs(x) + sum(x), after negating x so many times. Each count has kernels of its own.
Program program_with(int negations) {
  Program program{1, {}, {}};
  for (int i = 0; i < negations; ++i) program.calls.push_back({"neg", {{Ref{i}}}});
  const Ref x{negations};
  program.calls.push_back({"abs", {{x}}});
  program.calls.push_back({"sum", {{x}, {}}});
  program.calls.push_back({"add.Tensor", {{Ref{x.id + 1}}, {Ref{x.id + 2}}, {Scalar(1)}}});
  program.results = {{x.id + 3}};
  return program;
}

/// Whether the region of such a program gives the right answer for so many ones.
bool is_right(Region& region, int negations, int64_t size, Threads& threads,
              bool needs_gradient = false) {
  std::vector<float> x(static_cast<size_t>(size), 1);
  const int64_t stride = 1;
  const Argument argument{true, kF32, x.data(), {&size, 1}, {&stride, 1}, {}, needs_gradient};
  const auto plan = region.plan_for({&argument, 1});
  std::vector<std::vector<float>> outputs;
  std::vector<void*> addresses;
  for (const OutputSpec& output : plan->executable.outputs())
    addresses.push_back(outputs.emplace_back(output.layout.span()).data());
  plan->executable.run({std::array{argument.data}, addresses}, threads);
  const auto want = static_cast<float>(1 + (negations % 2 == 0 ? size : -size));
  return outputs[0].front() == want && outputs[0].back() == want;
}

bool compiles_and_is_right(int negations, int64_t size, Threads& threads) {
  Region region(program_with(negations), cpu_target());
  const int64_t before = stats().compiled;
  return is_right(region, negations, size, threads) && stats().compiled > before;
}

TEST(Service, EightThreadsCompileAndCallAtOnce) {
  constexpr int kThreads = 8;
  Region shared(program_with(1), cpu_target());
  ThreadPool pool(3);
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      start.arrive_and_wait();
      // All need one kernel at once, then each needs its own, while plans are evicted under others.
      EXPECT_TRUE(is_right(shared, 1, 300'000, pool));
      EXPECT_TRUE(compiles_and_is_right(2 + thread, 300'000, pool));
      for (int64_t call = 0; call < 100; ++call)
        EXPECT_TRUE(is_right(shared, 1, 100 + (call * 7 + thread * 40) % 400, pool));
    });
  }
}

TEST(Service, AChildCompilesThoughAnotherThreadWasCompilingAtTheFork) {
  ThreadPool pool(3);
  ASSERT_TRUE(compiles_and_is_right(20, 300'000, pool));
  Graph g;
  g.output(ceil(g.input(kF32, {50})));
  std::atomic<int64_t> rounds = 0;
  const std::jthread compiler([&](const std::stop_token& stop) {
    // A machine that no other test has, so that each round compiles.
    for (; !stop.stop_requested(); ++rounds) {
      cpu::Machine machine = cpu::host_machine();
      machine.digest += static_cast<uint64_t>(rounds) + 1;
      const Executable program(g, *make_cpu_target(machine));
    }
  });
  for (int64_t forks = 0; forks < 10; ++forks) {
    while (rounds <= forks) std::this_thread::yield();
    EXPECT_EQ(Child([&] { EXPECT_TRUE(compiles_and_is_right(21, 300'000, pool)); }).wait(), 0);
  }
}

#ifndef SPOTWELD_SANITIZED_THREAD
TEST(Service, AnyAllocationOfOursMayFail) {
  ThreadPool threads(1);
  // LLVM cannot unwind, so the code is ready beforehand.
  Region warm(program_with(1), cpu_target());
  ASSERT_TRUE(is_right(warm, 1, 100, threads, true));
  int64_t survivors = 0;
  for (bool has_failed = true; has_failed; ++survivors) {
    Region region(program_with(1), cpu_target());
    allocations_left = survivors;
    bool is_wrong = false;
    try {
      is_wrong = !is_right(region, 1, 100, threads, true);
    } catch (const std::bad_alloc&) {
      // Python raises MemoryError.
    }
    has_failed = std::exchange(allocations_left, -1) < 0;
    ASSERT_FALSE(is_wrong) << survivors;
    ASSERT_TRUE(is_right(region, 1, 100, threads, true)) << survivors;
  }
  EXPECT_GT(survivors, 100);
}
#endif

#if defined(__GLIBC__) && !defined(SPOTWELD_SANITIZED)  // Sanitizers have their own heaps.
int64_t mapped_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

int64_t heap_bytes() {
  const auto heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

TEST(Service, RunningOutOfAddressesIsAnErrorThatPasses) {
  ThreadPool threads(1);
  Graph g;
  const Value huge = exp(cast(g.iota(int64_t{1} << 28), kF32));
  g.output(
      sum(huge * sum(huge, dim_set(0)) * gather(huge, {g.iota(int64_t{1} << 28) / 2}), dim_set(0)));
  const Executable hungry(g, cpu_target());
  ASSERT_GE(hungry.temporary_bytes(), int64_t{1} << 30);
  const Child child([&] {
    set_limit(RLIMIT_AS, static_cast<rlim_t>(mapped_bytes()));
    // What earlier tests have freed is still the heap's, so it is used up too, but for a little.
    void* little = std::malloc(300'000);
    void* hoard = nullptr;
    while (void* block = std::malloc(4096))
      *static_cast<void**>(block) = std::exchange(hoard, block);
    std::free(little);
    EXPECT_THAT([&] { compiles_and_is_right(30, 100, threads); },
                ThrowsMessage<Error>(HasSubstr("needed to compile a kernel")));
    float result = 0;
    EXPECT_THAT([&] { hungry.run({{}, std::array<void*, 1>{&result}}, threads); },
                ThrowsMessage<Error>(HasSubstr("bytes of scratch memory")));
    set_limit(RLIMIT_AS, RLIM_INFINITY);
    EXPECT_TRUE(compiles_and_is_right(30, 100, threads));
  });
  EXPECT_EQ(child.wait(), 0);
}

/// The most that the second of two runs of `work` adds to the heap or to the process.
template <typename Work>
int64_t growth_in(Work work) {
  work(0);
  const int64_t heap = heap_bytes();
  const int64_t mapped = mapped_bytes();
  work(1);
  return std::max(heap_bytes() - heap, (mapped_bytes() - mapped) / 16);
}

TEST(Service, MemoryIsFlatOverAMillionCalls) {
  Region region(program_with(1), cpu_target());
  ThreadPool threads(1);
  std::array<float, 5> x{1, 1, 1, 1, 1};
  std::array<float, 5> y{};
  const Dims sizes{5};
  const Dims strides{1};
  const std::array arguments{Argument{true, kF32, x.data(), sizes, strides}};
  const std::array<void*, 2> buffers{x.data(), y.data()};
  const Memory memory{std::span(buffers).first(1), std::span(buffers).last(1)};
  EXPECT_LT(growth_in([&](int64_t round) {
              for (int call = 0; call < (round == 0 ? 10 : 1'000'000); ++call)
                region.plan_for(arguments)->executable.run(memory, threads);
            }),
            1024);
  EXPECT_THAT(y, Each(-4));
}

TEST(Service, MemoryIsFlatOverTenThousandShapes) {
  Region region(program_with(1), cpu_target());
  ThreadPool threads(1);
  const int64_t before = stats().planned;
  // The first round fills the region's cache of plans.
  EXPECT_LT(growth_in([&](int64_t round) {
              for (int64_t i = 0; i < (round == 0 ? 2500 : 10'000); ++i)
                ASSERT_TRUE(is_right(region, 1, round == 0 ? 100 + 5 * i : 100 + i, threads));
            }),
            64 << 10);
  EXPECT_GT(stats().planned - before, 10'000);
}

TEST(Service, UnloadedKernelsLeaveNothingBehind) {
  Graph g;
  g.output(-g.input(kF32, {50}));
  const auto launch =
      cpu_target().schedule(plan_kernels(g, cpu_target().limits(), {}).kernels.at(0).kernel);
  const std::string binary = launch->compile();
  EXPECT_LT(growth_in([&](int64_t round) {
              for (int i = 0; i < (round == 0 ? 128 : 2048); ++i) launch->load(binary);
            }),
            32 << 10);
}
#endif

#ifdef SPOTWELD_SANITIZED  // Frames are many times larger there, and everything is slower.
constexpr size_t kStackBytes = 32 << 20;
constexpr int kLong = 1000;
#else
constexpr size_t kStackBytes = 1 << 20;  // What a thread gets on Windows.
constexpr int kLong = 10'000;
#endif

template <typename Work>
void on_a_small_stack(Work work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, kStackBytes), 0);
  const auto run = [](void* context) -> void* {
    EXPECT_NO_THROW((*static_cast<Work*>(context))());
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(LargeGraphs, AChainAndItsGradientCompileOnASmallStack) {
  on_a_small_stack([] {
    Region region(program_with(kLong), cpu_target());
    ThreadPool threads(1);
    EXPECT_TRUE(is_right(region, kLong, 50, threads, true));
    const Dims sizes{50};
    const Dims strides{1};
    const std::array arguments{Argument{true, kF32, nullptr, sizes, strides, {}, true}};
    EXPECT_GT(report_backward(*region.plan_for(arguments), arguments).size(), kLong / 1000);
  });
}

// Each primitive has its own ways to be followed, and none may be followed for ever.
TEST(LargeGraphs, ChainsOfEveryPrimitiveCompileOnASmallStack) {
  using Link = Value (*)(Value x);
  const std::array<Link, 7> links{
      [](Value x) { return reshape(permute(x, {1, 0}), x.sizes()); },
      [](Value x) { return slice(pad(x, 1, 1, 0, 3), 1, 0, x.size(1)); },
      [](Value x) { return x - sum(x, dim_set(1)); },
      [](Value x) { return gather(x.graph().input(0, x.dtype(), {{24}, {1}}), {x}); },
      [](Value x) { return gather(x, {positions(x.graph(), x.sizes(), 0), x & 3}); },
      [](Value x) {
        return x + scatter_add(x, {positions(x.graph(), x.sizes(), 0), x & 3}, x.sizes());
      },
      [](Value x) { return check(x, x < 100, ErrorKind::Value, "too large: "); }};
  for (const Link link : links) {
    on_a_small_stack([&] {
      Graph g;
      Value x = g.input(DType::I64, {4, 6}) & 15;
      while (g.size() < kLong) x = link(x);
      g.output(x);
      for (PlannedKernel& planned : plan_kernels(g, cpu_target().limits(), {}).kernels)
        cpu_target().schedule(std::move(planned.kernel));
      EXPECT_EQ(parse_graph(to_text(g)).size(), g.size());
    });
  }
}

TEST(LargeGraphs, AChainOfChecksIsCutAndStillChecked) {
  for (const int failing : {-1, 7, 390}) {
    Graph g;
    Value x = g.input(DType::I64, {4, 6});
    for (int i = 0; i < 400; ++i)
      x = check(x, x < (i == failing ? 0 : 100), ErrorKind::Value, "too large: ");
    g.output(x);
    EXPECT_TRUE(matches_interpreter(g, cpu_target()));
    const auto buffers = plan_kernels(g, cpu_target().limits(), {}).buffers;
    EXPECT_GT(std::ranges::count(buffers, 8 * x.count(), &Buffer::bytes), 0);
  }
}

}  // namespace
}  // namespace spotweld::test
