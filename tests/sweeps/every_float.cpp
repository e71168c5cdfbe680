// Runs each f32 maths function's kernel on all 2^32 bit patterns, and compares with float64.
//
//   every_float [function...]
//
// SLEEF's vectorised functions screen every result. Any that might be the worst so far is then
// measured against the C library, so the figures are those that tests/cpp/math_test.cpp would give.
#if __has_include(<sleef.h>)  // The linters read this file where it is not built.
#include <fmt/core.h>
#include <sleef.h>

#include <bit>
#include <cstdio>
#include <cstring>
#include <map>
#include <vector>

#include "harness/math_claims.h"
#include "spotweld/compiler/executable.h"
#include "spotweld/cpu/target.h"
#include "spotweld/ir/builder.h"
#include "spotweld/platform/thread_pool.h"

namespace spotweld::test {
namespace {

constexpr uint32_t kBatch = 1024;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <typename T>
using Batch = std::array<T, kBatch>;

#ifdef __AVX512F__
#define SLEEF(name, accuracy) Sleef_##name##d8_u##accuracy##avx512f
constexpr int kLanes = 8;
#elif defined(__AVX2__)
#define SLEEF(name, accuracy) Sleef_##name##d4_u##accuracy##avx2
constexpr int kLanes = 4;
#else
#define SLEEF(name, accuracy) Sleef_##name##d2_u##accuracy
constexpr int kLanes = 2;
#endif
using Doubles [[gnu::vector_size(8 * kLanes)]] = double;
using Reference = Doubles (*)(Doubles x, Doubles y);

#define OF(expression) [](Doubles x, [[maybe_unused]] Doubles y) -> Doubles { return expression; }
// Their errors are at most 3.5 ULPs of a double, which is 2^-27 of a float's.
const std::map<Fn, Reference> kReferences{
    {Fn::Exp, OF(SLEEF(exp, 10)(x))},
    {Fn::Exp2, OF(SLEEF(exp2, 35)(x))},
    {Fn::Expm1, OF(SLEEF(expm1, 10)(x))},
    {Fn::Log, OF(SLEEF(log, 35)(x))},
    {Fn::Log2, OF(SLEEF(log2, 35)(x))},
    {Fn::Log10, OF(SLEEF(log, 35)(x) * std::numbers::log10e)},
    {Fn::Log1p, OF(SLEEF(log1p, 10)(x))},
    {Fn::Sin, OF(SLEEF(sin, 35)(x))},
    {Fn::Cos, OF(SLEEF(cos, 35)(x))},
    {Fn::Tan, OF(SLEEF(tan, 35)(x))},
    {Fn::Asin, OF(SLEEF(asin, 35)(x))},
    {Fn::Acos, OF(SLEEF(acos, 35)(x))},
    {Fn::Atan, OF(SLEEF(atan, 35)(x))},
    {Fn::Atan2, OF(SLEEF(atan2, 35)(x, y))},
    {Fn::Sinh, OF(SLEEF(sinh, 35)(x))},
    {Fn::Cosh, OF(SLEEF(cosh, 35)(x))},
    {Fn::Tanh, OF(SLEEF(tanh, 35)(x))},
    {Fn::Asinh, OF(SLEEF(asinh, 10)(x))},
    {Fn::Acosh, OF(SLEEF(acosh, 10)(x))},
    {Fn::Atanh, OF(SLEEF(atanh, 10)(x))},
    {Fn::Erf, OF(SLEEF(erf, 10)(x))},
    {Fn::Erfc, OF(SLEEF(erfc, 15)(x))},
    {Fn::NormalCdf, OF(SLEEF(erfc, 15)(x / -std::numbers::sqrt2) / 2)},
    {Fn::Softplus, OF(x > 40 ? x : SLEEF(log1p, 10)(SLEEF(exp, 10)(x)))},
    {Fn::Lgamma, OF(SLEEF(lgamma, 10)(x))},
    {Fn::Pow, OF(SLEEF(pow, 10)(x, y))},
    {Fn::Hypot, OF(SLEEF(hypot, 35)(x, y))},
};
#undef OF

/// Pairs each x with one y. Batches take turns, so that each range of x meets every kind of y.
void pick_second_arguments(Fn fn, uint32_t batch, const Batch<float>& x, Batch<float>& y) {
  const float log_x = std::log2(std::abs(x[kBatch / 2]));
  for (uint32_t i = 0; i < kBatch; ++i) {
    uint32_t bits = (batch * kBatch + i) * 0x9e3779b9U;
    bits = (bits ^ bits >> 15) * 0x85ebca6bU;
    const float unit = static_cast<float>(std::bit_cast<int32_t>(bits)) * 0x1p-31F;
    // Powers that span the range of a float, or sides of a like length.
    const float telling = fn == Fn::Pow ? unit * 152 / log_x : unit * 4 * x[i];
    const float whole = fn == Fn::Pow ? std::rint(telling) : telling / 64;
    y[i] = batch % 4 == 0 ? std::bit_cast<float>(bits) : batch % 4 == 1 ? whole : telling;
  }
}

/// The largest error that has been confirmed, and where.
struct Worst {
  std::string unit;
  double bound;
  double error = 0;
  float x = 0;
  float y = 0;
};

class Sweep {
 public:
  explicit Sweep(const Claim& claim) : fn_(claim.fn), program_(compile(claim.fn)) {
    if (fn_ != Fn::NormalCdf) {
      worst_ = {{"ULP", claim.f32}};
      return;
    }
    worst_ = {{"absolute", kNormalCdfAbsolute}};
    for (const auto& [from, bound] : kNormalCdfRelative)
      worst_.push_back({fmt::format("relative from {} up", from), bound});
  }

  std::vector<Worst> run() && {
    // In a scattered order, so that a large error is met soon and few results need a second look.
    constexpr uint32_t kBatches = (uint64_t{1} << 32) / kBatch;
    for (uint32_t turn = 0; turn < kBatches; ++turn) {
      const uint32_t batch = turn * 0x9e3779b9U % kBatches;
      compute(batch);
      fn_ == Fn::NormalCdf ? judge_normal_cdf() : judge_in_ulps();
    }
    return std::move(worst_);
  }

 private:
  static Executable compile(Fn fn) {
    Graph graph;
    const Value x = graph.input(DType::F32, {kBatch});
    const Value y = graph.input(DType::F32, {kBatch});
    graph.output(info(fn).arity == 1 ? call(fn, x) : call(fn, x, y));
    return {graph, cpu_target()};
  }

  void compute(uint32_t batch) {
    for (uint32_t i = 0; i < kBatch; ++i) x_[i] = std::bit_cast<float>(batch * kBatch + i);
    if (info(fn_).arity == 2) pick_second_arguments(fn_, batch, x_, y_);
    program_.run({std::array<void*, 2>{x_.data(), y_.data()}, std::array<void*, 1>{got_.data()}},
                 threads_);
    std::ranges::copy(x_, want_.begin());
    if (info(fn_).arity == 2) std::ranges::copy(y_, wide_y_.begin());
    const Reference reference = kReferences.at(fn_);
    for (size_t i = 0; i < kBatch; i += kLanes) {
      Doubles x;
      Doubles y;
      std::memcpy(&x, &want_[i], sizeof x);
      std::memcpy(&y, &wide_y_[i], sizeof y);
      x = reference(x, y);
      std::memcpy(&want_[i], &x, sizeof x);
    }
  }

  /// `is_within(i, error)` screens, without a branch. `measure(i, exact)` confirms.
  template <typename IsWithin, typename Measure>
  void judge(Worst& worst, IsWithin is_within, Measure measure) {
    int64_t cleared = 0;
    for (size_t i = 0; i < kBatch; ++i) cleared += is_within(i, worst.error) ? 1 : 0;
    for (size_t i = 0; i < kBatch && cleared != kBatch; ++i) {
      if (is_within(i, worst.error)) continue;
      const double error = measure(i, info(fn_).reference(x_[i], y_[i]));
      if (error <= worst.error) continue;
      worst = {worst.unit, worst.bound, std::isnan(error) ? kInfinity : error, x_[i], y_[i]};
    }
  }

  void judge_in_ulps() {
    const auto is_within = [&](size_t i, double ulps) {
      const double got = got_[i];
      const double want = want_[i];
      const double rounded = static_cast<float>(want);
      const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(want) & 0x7ff0000000000000);
      const double ulp = std::max(binade, 0x1p-126) * 0x1p-23;
      const bool is_finite = (std::abs(rounded) < kInfinity) & (want != 0);
      const bool is_near =
          (is_finite & (std::abs(got - want) <= ulps * ulp)) | (!is_finite & (got == rounded));
      const bool has_its_sign = (std::bit_cast<int64_t>(got) ^ std::bit_cast<int64_t>(want)) >= 0;
      return ((is_near & has_its_sign) | ((got != got) & (want != want))) != 0;
    };
    judge(worst_[0], is_within,
          [&](size_t i, double exact) { return error_in_ulps(got_[i], exact); });
  }

  void judge_normal_cdf() {
    for (size_t kind = 0; kind < worst_.size(); ++kind) {
      const bool is_relative = kind > 0;
      const double from = is_relative ? kNormalCdfRelative.at(kind - 1).first : -kInfinity;
      const auto is_within = [&](size_t i, double error) {
        const bool is_near = std::abs(got_[i] - want_[i]) <= error * (is_relative ? want_[i] : 1);
        return (is_near | (x_[i] < from) | ((x_[i] != x_[i]) & (got_[i] != got_[i]))) != 0;
      };
      judge(worst_[kind], is_within, [&](size_t i, double exact) {
        return std::abs(got_[i] - exact) / (is_relative ? exact : 1);
      });
    }
  }

  Fn fn_;
  Executable program_;
  ThreadPool threads_{1};
  std::vector<Worst> worst_;
  Batch<float> x_{};
  Batch<float> y_{};
  Batch<float> got_{};
  Batch<double> wide_y_{};
  Batch<double> want_{};
};

bool meets(const Claim& claim) {
  bool holds = true;
  for (const Worst& worst : Sweep(claim).run()) {
    const std::string second = info(claim.fn).arity == 2 ? fmt::format(", {}", worst.y) : "";
    fmt::print("{}: {:.4g} {} at ({}{}){}\n", info(claim.fn).name, worst.error, worst.unit, worst.x,
               second, worst.error <= worst.bound ? "" : fmt::format(", OVER {}", worst.bound));
    holds &= worst.error <= worst.bound;
  }
  std::fflush(stdout);
  return holds;
}

}  // namespace
}  // namespace spotweld::test

int main(int count, char** arguments) {
  using namespace spotweld;
  using test::kClaims;
  std::vector<test::Claim> claims;
  for (const std::string_view name : std::span(arguments, count).subspan(1)) {
    const auto claim = std::ranges::find(kClaims, function_named(name), &test::Claim::fn);
    if (claim == kClaims.end()) {
      fmt::print(stderr, "docs/numerics.md has no function {}\n", name);
      return 2;
    }
    claims.push_back(*claim);
  }
  if (claims.empty()) claims.assign(kClaims.begin(), kClaims.end());
  return std::ranges::count_if(claims, test::meets) == std::ssize(claims) ? 0 : 1;
}
#endif
