// The generated transcendental functions against the C library at a higher precision.
//
// Each accuracy test prints the worst error that it found. SPOTWELD_MATH_SAMPLES sets how many
// inputs it tries. tests/sweeps/every_float.cpp tries every f32.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numbers>
#include <random>
#include <string>
#include <type_traits>
#include <vector>

#include "harness/math_claims.h"
#include "spotweld/compiler/executable.h"
#include "spotweld/cpu/target.h"
#include "spotweld/ir/arithmetic.h"
#include "spotweld/ir/builder.h"
#include "spotweld/math/expand.h"
#include "spotweld/platform/thread_pool.h"

namespace spotweld::test {
namespace {

template <typename T>
using Limits = std::numeric_limits<T>;

template <typename T>
constexpr DType kDType = std::is_same_v<T, float> ? DType::F32 : DType::F64;

constexpr size_t kBatch = 1 << 14;

/// A function's arguments. Unary functions ignore `y`.
template <typename T>
struct Point {
  T x;
  T y = 0;
};

/// One function as a generated kernel.
template <typename T>
class Compiled {
 public:
  explicit Compiled(Fn fn, Target& target = cpu_target())
      : arity_(static_cast<size_t>(info(fn).arity)), program_(compile(fn, target)) {}

  std::vector<T> operator()(const std::vector<Point<T>>& points) {
    std::vector<T> results(kBatch);
    for (size_t i = 0; i < points.size(); ++i) {
      x_.at(i) = points[i].x;
      y_.at(i) = points[i].y;
    }
    const std::array<void*, 2> arguments{x_.data(), y_.data()};
    const std::array<void*, 1> outputs{results.data()};
    program_.run({std::span(arguments).first(arity_), outputs}, threads_);
    results.resize(points.size());
    return results;
  }

  T operator()(T x, T y = 0) { return (*this)(std::vector{Point<T>{x, y}})[0]; }

 private:
  static Executable compile(Fn fn, Target& target) {
    Graph graph;
    const Dims sizes{static_cast<int64_t>(kBatch)};
    const Value x = graph.input(kDType<T>, sizes);
    graph.output(info(fn).arity == 1 ? call(fn, x) : call(fn, x, graph.input(kDType<T>, sizes)));
    return {graph, target};
  }

  size_t arity_;
  Executable program_;
  ThreadPool threads_{1};
  std::vector<T> x_ = std::vector<T>(kBatch);
  std::vector<T> y_ = std::vector<T>(kBatch);
};

/// Every pair of the values at which functions change their ways, with both signs.
template <typename T>
std::vector<Point<T>> special_points() {
  const T log_max = std::log(Limits<T>::max());
  std::vector<T> values{Limits<T>::quiet_NaN()};
  for (const T value : {T{0}, Limits<T>::denorm_min(), Limits<T>::min(), Limits<T>::epsilon(),
                        T{0.5}, T{1}, T{2}, T{3}, std::numbers::pi_v<T> / 2, std::numbers::pi_v<T>,
                        log_max, log_max + std::numbers::ln2_v<T>, T{Limits<T>::max_exponent},
                        std::log(Limits<T>::denorm_min()), 1 / Limits<T>::epsilon(),
                        Limits<T>::max(), Limits<T>::infinity()}) {
    const T away = 2 * value;
    for (const T near : {std::nextafter(value, T{0}), value, std::nextafter(value, away)}) {
      values.insert(values.end(), {near, -near});
    }
  }
  std::vector<Point<T>> points;
  for (const T x : values) {
    for (const T y : values) points.push_back({x, y});
  }
  return points;
}

/// Calls `visit` on batches of points: the special ones, bit patterns, and everyday magnitudes.
template <typename T, typename Visit>
void for_each_batch(Visit visit) {
  using Bits = std::conditional_t<std::is_same_v<T, float>, uint32_t, uint64_t>;
  // An odd step visits every pattern once, and one near 2^bits / phi spreads any prefix evenly.
  constexpr auto kStep = static_cast<Bits>(0x9e3779b97f4a7c15U >> (64 - 8 * sizeof(T)));
  const char* requested = std::getenv("SPOTWELD_MATH_SAMPLES");
  const uint64_t samples = requested != nullptr ? std::stoull(requested) : 2 * kBatch;

  std::mt19937_64 random;
  const auto everyday = [&] {
    const double uniform = std::uniform_real_distribution(-1.0, 1.0)(random);
    return static_cast<T>(std::ldexp(uniform, static_cast<int>(random() % 14) - 3));
  };

  visit(special_points<T>());
  std::vector<Point<T>> points(kBatch);
  Bits pattern = 0;
  for (uint64_t done = 0; done < samples; done += kBatch) {
    for (Point<T>& point : points) {
      point = {std::bit_cast<T>(pattern += kStep), std::bit_cast<T>(static_cast<Bits>(random()))};
    }
    visit(points);
    for (Point<T>& point : points) point = {everyday(), everyday()};
    visit(points);
  }
}

/// Expects `error_of(point, result)` to stay within `bound`.
template <typename T, typename ErrorOf>
void expect_bounded(Fn fn, const char* unit, double bound, ErrorOf error_of,
                    Target& target = cpu_target()) {
  Compiled<T> kernel(fn, target);
  double worst = 0;
  Point<T> worst_point{0};
  for_each_batch<T>([&](const std::vector<Point<T>>& points) {
    const std::vector<T> results = kernel(points);
    for (size_t i = 0; i < points.size(); ++i) {
      const double error = error_of(points[i], results[i]);
      if (error <= worst) continue;
      worst = std::isnan(error) ? Limits<double>::infinity() : error;
      worst_point = points[i];
    }
  });
  const std::string second = info(fn).arity == 2 ? fmt::format(", {}", worst_point.y) : "";
  fmt::print("{} {}: {:.3g} {} at ({}{})\n", name_of(kDType<T>), info(fn).name, worst, unit,
             worst_point.x, second);
  EXPECT_LE(worst, bound);
}

std::vector<Claim> claims_with(double Claim::* bound) {
  std::vector<Claim> claims(kClaims.begin(), kClaims.end());
  std::erase_if(claims, [&](const Claim& claim) { return claim.*bound == kNoClaim; });
  return claims;
}

std::string name_of_case(const testing::TestParamInfo<Claim>& test) {
  return std::string(info(test.param.fn).name);
}

using F32Accuracy = testing::TestWithParam<Claim>;
using F64Accuracy = testing::TestWithParam<Claim>;

TEST_P(F32Accuracy, IsWithinItsBound) {
  const Claim claim = GetParam();
  const auto reference = info(claim.fn).reference;
  expect_bounded<float>(claim.fn, "ULP", claim.f32, [&](Point<float> point, float result) {
    return error_in_ulps(result, reference(point.x, point.y));
  });
}

TEST_P(F64Accuracy, IsWithinItsBound) {
  if (Limits<Wide>::digits <= Limits<double>::digits) GTEST_SKIP() << "long double is double";
  const Claim claim = GetParam();
  expect_bounded<double>(claim.fn, "ULP", claim.f64, [&](Point<double> point, double result) {
    return error_in_ulps(result, claim.exact(point.x, point.y));
  });
}

INSTANTIATE_TEST_SUITE_P(Math, F32Accuracy, testing::ValuesIn(claims_with(&Claim::f32)),
                         name_of_case);
INSTANTIATE_TEST_SUITE_P(Math, F64Accuracy, testing::ValuesIn(claims_with(&Claim::f64)),
                         name_of_case);

double normal_cdf(float x) { return info(Fn::NormalCdf).reference(x, 0); }

/// It has one form for AVX-512, and one for narrower vectors.
std::array<Target*, 2> normal_cdf_targets() {
  static const auto kNarrow = make_cpu_target(cpu::host_machine().widened(32));
  return {&cpu_target(), kNarrow.get()};
}

TEST(Math, F32NormalCdfHasASmallAbsoluteError) {
  const auto error_of = [](Point<float> point, float result) {
    return std::isnan(point.x) && std::isnan(result) ? 0 : std::abs(result - normal_cdf(point.x));
  };
  for (Target* target : normal_cdf_targets())
    expect_bounded<float>(Fn::NormalCdf, "absolute", kNormalCdfAbsolute, error_of, *target);
}

TEST(Math, F32NormalCdfKeepsItsLowerTail) {
  for (const auto& [from, bound] : kNormalCdfRelative) {
    const std::string unit = fmt::format("relative, from {} up,", from);
    const auto error_of = [from = from](Point<float> point, float result) {
      return point.x >= from ? std::abs(result / normal_cdf(point.x) - 1) : 0;
    };
    for (Target* target : normal_cdf_targets())
      expect_bounded<float>(Fn::NormalCdf, unit.c_str(), bound, error_of, *target);
  }
}

TEST(Math, LgammaIsInfiniteAtItsPoles) {
  Compiled<float> single(Fn::Lgamma);
  Compiled<double> wide(Fn::Lgamma);
  for (const float pole : {0.0F, -0.0F, -1.0F, -3.0F, -1e30F, -Limits<float>::infinity()}) {
    EXPECT_EQ(single(pole), Limits<float>::infinity()) << pole;
    EXPECT_EQ(wide(pole), Limits<double>::infinity()) << pole;
  }
  EXPECT_FLOAT_EQ(single(-0.5F), std::lgamma(-0.5F));
  EXPECT_DOUBLE_EQ(wide(4), std::log(6));
  EXPECT_EQ(wide(1), 0);
  EXPECT_EQ(wide(2), 0);
}

// Below 0 it is a difference, whose error is that of its larger term.
TEST(Math, F64LgammaIsWithinItsBound) {
  if (Limits<Wide>::digits <= Limits<double>::digits) GTEST_SKIP() << "long double is double";
  expect_bounded<double>(Fn::Lgamma, "ULP", 5, [](Point<double> point, double result) {
    const Wide exact = std::lgamma(Wide{point.x});
    if (!(point.x < 0) || std::isinf(exact)) return error_in_ulps(result, exact);
    const Wide scale = std::max({std::abs(exact), std::lgamma(1 - Wide{point.x}), Wide{1}});
    return static_cast<double>(std::ldexp(std::abs(result - exact), 52 - std::ilogb(scale)));
  });
}

TEST(Math, F64PowAndHypotHoldOverTheWholeRange) {
  Compiled<double> pow(Fn::Pow);
  EXPECT_DOUBLE_EQ(pow(2, 0.5), std::numbers::sqrt2);
  EXPECT_DOUBLE_EQ(Compiled<double>(Fn::Hypot)(3e300, -4e300), 5e300);
  if (Limits<Wide>::digits <= Limits<double>::digits) GTEST_SKIP() << "long double is double";

  // Results near the ends of the range magnify the logarithm's error most.
  std::mt19937_64 random;
  std::vector<Point<double>> points(kBatch);
  for (Point<double>& point : points) {
    point.x = std::uniform_real_distribution(0.6, 1.6)(random);
    point.y = std::uniform_real_distribution(-745.0, 709.0)(random) / std::log(point.x);
  }
  const std::vector<double> results = pow(points);
  double worst = 0;
  for (size_t i = 0; i < kBatch; ++i)
    worst = std::max(worst, error_in_ulps(results[i], std::pow(Wide{points[i].x}, points[i].y)));
  fmt::print("f64 pow: {:.3g} ULP for large exponents\n", worst);
  EXPECT_LE(worst, 1);
}

// No float64 is nearer to a multiple of pi / 2.
TEST(Math, F64CosineSurvivesTheWorstCancellation) {
  EXPECT_DOUBLE_EQ(Compiled<double>(Fn::Cos)(std::ldexp(6381956970095103.0, 797)),
                   -4.687165924254628e-19);
}

// Activations and losses are bound by these counts, not by memory.
TEST(Math, HotF32FunctionsStayShort) {
  for (const auto& [fn, budget] : {std::pair{Fn::Exp, 14},
                                   {Fn::Log, 26},
                                   {Fn::Log1p, 25},
                                   {Fn::Tanh, 17},
                                   {Fn::Erf, 24},
                                   {Fn::NormalCdf, 21}}) {
    Kernel kernel;
    expand_transcendental(fn, std::array{kernel.parameter(0, DType::F32)});
    int operations = 0;
    for (ExprId id = 0; id < kernel.size(); ++id) {
      if (kernel[id].kind == ExprKind::Apply && kernel[id].fn != Fn::Bitcast) ++operations;
    }
    EXPECT_EQ(operations, budget) << info(fn).name;
  }
}

template <typename T>
class EdgeCases : public testing::Test {};
using Floats = testing::Types<float, double>;
TYPED_TEST_SUITE(EdgeCases, Floats);

TYPED_TEST(EdgeCases, FunctionsHaveTheirKnownValuesAtZero) {
  for (const Fn fn : {Fn::Exp, Fn::Cos, Fn::Cosh, Fn::Erfc}) {
    EXPECT_EQ(Compiled<TypeParam>(fn)(0), 1) << info(fn).name;
  }
  EXPECT_EQ(Compiled<TypeParam>(Fn::NormalCdf)(0), 0.5);
}

TYPED_TEST(EdgeCases, Exp2AndLog2AreExactAtPowersOfTwo) {
  using T = TypeParam;
  Compiled<T> exp2(Fn::Exp2);
  Compiled<T> log2(Fn::Log2);
  std::vector<Point<T>> exponents;
  std::vector<Point<T>> powers;
  for (int n = Limits<T>::min_exponent - Limits<T>::digits; n < Limits<T>::max_exponent; ++n) {
    exponents.push_back({static_cast<T>(n)});
    powers.push_back({std::ldexp(T{1}, n)});
  }
  EXPECT_TRUE(std::ranges::equal(exp2(exponents), powers, {}, {}, &Point<T>::x));
  EXPECT_TRUE(std::ranges::equal(log2(powers), exponents, {}, {}, &Point<T>::x));
}

TYPED_TEST(EdgeCases, Log10IsExactAtPowersOfTen) {
  Compiled<TypeParam> log10(Fn::Log10);
  for (int n = -30; n <= 30; ++n) EXPECT_EQ(log10(static_cast<TypeParam>(std::pow(10.0, n))), n);
}

TYPED_TEST(EdgeCases, PowIsExactWhereTheResultIsASmallInteger) {
  using T = TypeParam;
  Compiled<T> pow(Fn::Pow);
  for (int base = -20; base <= 20; ++base) {
    T power = 1;
    for (int n = 0; n < 24 && std::abs(power) < 0x1p24; ++n, power *= static_cast<T>(base)) {
      EXPECT_EQ(pow(static_cast<T>(base), static_cast<T>(n)), power) << base << "^" << n;
    }
    EXPECT_EQ(pow(static_cast<T>(base * base), 0.5), std::abs(base));
  }
}

TYPED_TEST(EdgeCases, RemaindersAreExactForAnyQuotient) {
  using T = TypeParam;
  expect_bounded<T>(Fn::Rem, "ULP", 0, [](Point<T> point, T result) {
    return error_in_ulps(result, std::fmod(point.x, point.y));
  });
}

// Nearly every bit of the argument cancels here, and sampling would never find these points.
TYPED_TEST(EdgeCases, SineAndCosineAreAccurateNextToTheirRoots) {
  using T = TypeParam;
  for (const auto& [fn, phase] : {std::pair{Fn::Sin, 0.0L}, {Fn::Cos, 0.5L}}) {
    Compiled<T> kernel(fn);
    std::vector<Point<T>> points(kBatch);
    double worst = 0;
    for (Wide root = phase; root * std::numbers::pi < 0x1p20;) {
      for (Point<T>& point : points) point.x = static_cast<T>(++root * std::numbers::pi_v<Wide>);
      const std::vector<T> results = kernel(points);
      for (size_t i = 0; i < kBatch; ++i) {
        worst = std::max(worst, error_in_ulps(results[i], info(fn).reference(points[i].x, 0)));
      }
    }
    EXPECT_LE(worst, 2) << info(fn).name;
  }
}

TYPED_TEST(EdgeCases, BoundedFunctionsReachTheirLimitsAndNeverPassThem) {
  using T = TypeParam;
  struct Bounded {
    Fn fn;
    T left;
    T right;
  };
  for (const Bounded& f : {Bounded{Fn::Tanh, -1, 1}, Bounded{Fn::Erf, -1, 1},
                           Bounded{Fn::Erfc, 2, 0}, Bounded{Fn::NormalCdf, 0, 1}}) {
    SCOPED_TRACE(info(f.fn).name);
    Compiled<T> kernel(f.fn);
    for (const T far : {T{40}, Limits<T>::max(), Limits<T>::infinity()}) {
      EXPECT_EQ(kernel(-far), f.left);
      EXPECT_EQ(kernel(far), f.right);
    }
    const auto is_outside = [&](T y) {
      return y < std::min(f.left, f.right) || y > std::max(f.left, f.right);
    };
    for_each_batch<T>([&](const std::vector<Point<T>>& points) {
      EXPECT_EQ(std::ranges::count_if(kernel(points), is_outside), 0);
    });
  }
}

// Only a sum whose exponential has no other reader takes the shorter way.
TYPED_TEST(EdgeCases, OnePlusExpHasTheSameBitsEitherWay) {
  using T = TypeParam;
  const auto compile = [](bool keeps_power) {
    Graph graph;
    const Value power = exp(graph.input(kDType<T>, {static_cast<int64_t>(kBatch)}));
    graph.output(keeps_power ? select(power < 0, power, 1 + power) : 1 + power);
    return Executable(graph, cpu_target());
  };
  const std::array programs{compile(false), compile(true)};
  ASSERT_LT(programs[0].report()[0].source.size(), programs[1].report()[0].source.size());
  ThreadPool threads(1);
  for_each_batch<T>([&](const std::vector<Point<T>>& points) {
    std::vector<T> x(kBatch);
    std::ranges::transform(points, x.begin(), &Point<T>::x);
    std::array results{x, x};
    for (size_t i = 0; i < 2; ++i) {
      programs.at(i).run(
          {std::array<void*, 1>{x.data()}, std::array<void*, 1>{results.at(i).data()}}, threads);
    }
    for (size_t i = 0; i < kBatch; ++i)
      ASSERT_EQ(error_in_ulps(results[0][i], results[1][i]), 0) << x[i];
  });
}

// Arithmetic that underflows is very slow on some processors, and masks are full of such inputs.
TYPED_TEST(EdgeCases, MaskedValuesVanishWithoutUnderflowing) {
  using T = TypeParam;
  for (const Fn fn : {Fn::Exp, Fn::Exp2, Fn::NormalCdf}) {
    Compiled<T> kernel(fn);
    for (const T masked : {T{-1e4}, T{-1e9}, Limits<T>::lowest(), -Limits<T>::infinity()}) {
      std::feclearexcept(FE_UNDERFLOW);
      EXPECT_EQ(kernel(masked), 0);
      EXPECT_EQ(std::fetestexcept(FE_UNDERFLOW), 0) << info(fn).name << "(" << masked << ")";
    }
  }
}

}  // namespace
}  // namespace spotweld::test
