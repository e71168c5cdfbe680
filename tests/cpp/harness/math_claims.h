// The accuracy that docs/numerics.md states, and how it is measured.
#pragma once
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "spotweld/ir/fn.h"

namespace spotweld::test {

using Wide = long double;

/// In units of the spacing of T at `exact`. NaN, infinities and zeros must match, sign included.
template <typename T, typename Exact>
double error_in_ulps(T result, Exact exact) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  if (std::isnan(result) || std::isnan(exact)) {
    return std::isnan(result) && std::isnan(exact) ? 0 : kWrong;
  }
  if (std::signbit(result) != std::signbit(exact)) return kWrong;
  if (exact == 0 || std::isinf(result) || std::isinf(static_cast<T>(exact))) {
    return result == static_cast<T>(exact) ? 0 : kWrong;
  }
  const int exponent = std::max(std::ilogb(exact), std::numeric_limits<T>::min_exponent - 1);
  return static_cast<double>(
      std::ldexp(std::abs(result - exact), std::numeric_limits<T>::digits - 1 - exponent));
}

/// In ULPs.
struct Claim {
  Fn fn;
  double f32;
  double f64;
  Wide (*exact)(Wide x, Wide y);
};

/// Stated in other terms.
constexpr double kNoClaim = 0;

#define EXACT(expression) [](Wide x, [[maybe_unused]] Wide y) { return expression; }
constexpr std::array kClaims{
    Claim{Fn::Exp, 2, 1.5, EXACT(std::exp(x))},
    Claim{Fn::Exp2, 2, 1.5, EXACT(std::exp2(x))},
    Claim{Fn::Expm1, 2.5, 2.5, EXACT(std::expm1(x))},
    Claim{Fn::Log, 2, 2, EXACT(std::log(x))},
    Claim{Fn::Log2, 2.5, 2.5, EXACT(std::log2(x))},
    Claim{Fn::Log10, 2.5, 2.5, EXACT(std::log10(x))},
    Claim{Fn::Log1p, 2.5, 2.5, EXACT(std::log1p(x))},
    Claim{Fn::Sin, 2, 2, EXACT(std::sin(x))},
    Claim{Fn::Cos, 2, 2, EXACT(std::cos(x))},
    Claim{Fn::Tan, 4, 4, EXACT(std::tan(x))},
    Claim{Fn::Asin, 3, 3, EXACT(std::asin(x))},
    Claim{Fn::Acos, 2, 2, EXACT(std::acos(x))},
    Claim{Fn::Atan, 2.5, 2.5, EXACT(std::atan(x))},
    Claim{Fn::Atan2, 3, 3, EXACT(std::atan2(x, y))},
    Claim{Fn::Sinh, 2.5, 2.5, EXACT(std::sinh(x))},
    Claim{Fn::Cosh, 2, 2, EXACT(std::cosh(x))},
    Claim{Fn::Tanh, 3, 3, EXACT(std::tanh(x))},
    Claim{Fn::Asinh, 3, 3, EXACT(std::asinh(x))},
    Claim{Fn::Acosh, 3, 3, EXACT(std::acosh(x))},
    Claim{Fn::Atanh, 3, 3, EXACT(std::atanh(x))},
    Claim{Fn::Erf, 3.5, 2, EXACT(std::erf(x))},
    Claim{Fn::Erfc, 4, 4, EXACT(std::erfc(x))},
    Claim{Fn::NormalCdf, kNoClaim, 5, EXACT(std::erfc(-x / std::numbers::sqrt2_v<Wide>) / 2)},
    Claim{Fn::Softplus, 3, 2.5, EXACT(std::max(x, Wide{0}) + std::log1p(std::exp(-std::abs(x))))},
    Claim{Fn::Lgamma, 1, kNoClaim, EXACT(std::lgamma(x))},
    Claim{Fn::Pow, 1, 1, EXACT(std::pow(x, y))},
    Claim{Fn::Hypot, 1, 1.5, EXACT(std::hypot(x, y))},
};
#undef EXACT

/// The f32 normal_cdf has an absolute bound, and relative ones from an argument upwards.
constexpr double kNormalCdfAbsolute = 2.5e-7;
constexpr std::array kNormalCdfRelative{std::pair{-3.0F, 1e-4}, std::pair{-5.0F, 3e-2}};

}  // namespace spotweld::test
