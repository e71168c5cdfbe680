#include "spotweld/math/division.h"

#include <bit>

#include "spotweld/math/floats.h"

namespace spotweld::math {
namespace {

/// Exact for positive operands whose quotient is below 2^53: rounding makes that at most one too
/// large, and what either whole number leaves over is a float.
Expr left_over(Expr dividend, Expr divisor) {
  const Expr rest = fma(-trunc(dividend / divisor), divisor, dividend);
  return select(rest < 0, rest + divisor, rest);
}

Expr magnitude_of(Expr x) { return cast(abs(x), DType::F64); }

}  // namespace

// A float64 quotient cannot round up to a whole number while the dividend is below 2^52.
Expr integer_quotient(Expr a, Expr b) {
  // Dividing by -1 is negation, which may wrap. For a u8 that number is 255.
  const Expr negates = is_unsigned(a.dtype()) ? a.kernel().constant(false) : eq(b, -1);
  const auto total = [&](Expr quotient) {
    return select(eq(b, 0), 0, select(negates, -a, quotient));
  };
  if (a.dtype() != DType::I64)
    return total(cast(cast(a, DType::F64) / cast(b, DType::F64), a.dtype()));

  // Few vector units convert 64-bit integers. Up to 2^51 they are the low bits of a shifted float.
  constexpr double kShift = 0x1.8p52;
  constexpr auto kShiftBits = std::bit_cast<int64_t>(kShift);
  const auto as_float = [](Expr n) { return bitcast(n + kShiftBits, DType::F64) - kShift; };
  const Expr quotient = bits_of(trunc(as_float(a) / as_float(b)) + kShift) - kShiftBits;
  constexpr int64_t kLimit = int64_t{1} << 51;
  const Expr is_large = ne(((a + kLimit) | (b + kLimit)) & (-2 * kLimit), 0);
  return a.kernel().library(Fn::Div, is_large & ne(b, 0) & ~negates, total(quotient),
                            std::array{a, b});
}

Expr integer_remainder(Expr a, Expr b) {
  return select(eq(b, 0), 0, a - integer_quotient(a, b) * b);
}

Expr float_remainder(Expr a, Expr b) {
  const Expr dividend = magnitude_of(a);
  const Expr divisor = magnitude_of(b);
  const Expr rest = copysign(cast(left_over(dividend, divisor), a.dtype()), a);
  // An infinite divisor leaves the dividend.
  return a.kernel().library(Fn::Rem, dividend / divisor >= 0x1p52, select(abs(a) < abs(b), a, rest),
                            std::array{a, b});
}

RarePath remainder_step(Expr a, Expr b) {
  const Expr dividend = magnitude_of(a);
  const Expr divisor = magnitude_of(b);
  // The divisor times a power of two, 50 binades below the dividend.
  const int64_t exponent_field = kF64.exponent_step(-1);
  const Expr normal = select(divisor < kF64.least_normal(), divisor * 0x1p54, divisor);
  const Expr mantissa =
      bitcast((bits_of(normal) & ~exponent_field) | kF64.exponent_step(kF64.bias), DType::F64);
  const Expr binade = bitcast(bits_of(dividend) & exponent_field, DType::F64);
  const Expr rest = left_over(dividend, fast_max(mantissa * binade * 0x1p-50, divisor));
  const Expr next = select(divisor > 0, copysign(cast(rest, a.dtype()), a), kNan);
  return {{next, next, b}, abs(next) >= abs(b)};
}

}  // namespace spotweld::math
