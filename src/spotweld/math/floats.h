// The binary formats of f32 and f64, and the tricks that rest on them.
#pragma once
#include <cmath>
#include <cstdint>
#include <limits>

#include "spotweld/ir/arithmetic.h"
#include "spotweld/kernel/kernel.h"

namespace spotweld::math {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Format {
  DType integer;  ///< Of the same size.
  int fraction_bits;
  int bias;

  double epsilon() const { return std::ldexp(1.0, -fraction_bits); }
  double least_normal() const { return std::ldexp(1.0, 1 - bias); }
  /// What adding `n` to the exponent adds to a float's bits.
  int64_t exponent_step(int64_t n) const { return n << fraction_bits; }
};

constexpr Format kF32{DType::I32, 23, 127};
constexpr Format kF64{DType::I64, 52, 1023};

inline bool is_f32(Expr x) { return x.dtype() == DType::F32; }
inline Format format_of(Expr x) { return is_f32(x) ? kF32 : kF64; }
inline Expr bits_of(Expr x) { return bitcast(x, format_of(x).integer); }

/// The sign bit of x, in place.
inline Expr sign_bit(Expr x) { return bits_of(x) & bits_of(x.constant_like(-0.0)); }

inline Expr flip_sign(Expr x, Expr sign_bit) { return bitcast(bits_of(x) ^ sign_bit, x.dtype()); }

/// Keeps NaN.
inline Expr clamp(Expr x, double low, double high) { return fast_min(fast_max(x, low), high); }

/// The whole number nearest to a product that is less than 2^(fraction_bits - 1) in magnitude.
///
/// Adding a large constant rounds the fraction away, and leaves the whole number in the low bits of
/// the sum. So it is at hand both as a float and as an integer, with no conversion.
class Nearest {
 public:
  /// `offset` is added to the integer, for free, and not to the float.
  template <typename Factor>
  Nearest(Expr x, Factor factor, int offset = 0)
      : shift_(1.5 / format_of(x).epsilon() + offset), sum_(fma(x, factor, shift_)) {}

  Expr value() const { return sum_ - shift_; }
  /// An integer whose low bits are those of value() + offset.
  Expr low_bits() const { return bits_of(sum_); }
  /// The float whose exponent field is value() + offset. A field of 0 gives exactly 0.
  Expr as_exponent() const {
    return bitcast(low_bits() << format_of(sum_).fraction_bits, sum_.dtype());
  }

 private:
  double shift_;
  Expr sum_;
};

}  // namespace spotweld::math
