#pragma once
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "spotweld/support/scalar.h"

namespace spotweld {

/// The functions on single elements, shared by the graph IR and the kernel IR.
///
/// All are total: no operand traps. Operands have one dtype, which is the result's, except for the
/// casts, the comparisons, Random and Select's condition. Integers wrap. Bools take only casts, bit
/// operations, comparisons and Select; 16-bit floats take only casts and Select.
enum class Fn : uint8_t {
  Cast,     ///< As Scalar::to.
  Bitcast,  ///< Between dtypes of one size.
  Select,   ///< condition, if true, if false

  Neg,
  Abs,
  Add,
  Sub,
  Mul,
  Div,      ///< Integers round towards zero; x / 0 is 0.
  Rem,      ///< Takes the dividend's sign, as fmod; for integers x % 0 is 0.
  Min,      ///< NaN if either is.
  Max,      ///< NaN if either is.
  FastMin,  ///< b < a ? b : a. One instruction; keeps a NaN in `a` and skips one in `b`.
  FastMax,  ///< b > a ? b : a

  Not,
  And,
  Or,
  Xor,
  Shl,  ///< A count outside the width gives 0.
  Shr,  ///< Arithmetic for signed types. A count outside the width gives 0 or -1.

  Eq,
  Ne,
  Lt,
  Le,

  Fma,  ///< a * b + c, rounded once. Nothing else is ever contracted.
  Floor,
  Ceil,
  Trunc,
  Round,  ///< Ties to even.
  Sqrt,
  CopySign,
  Scale,  ///< a * 2^b, for a whole b of at most twice the dtype's largest exponent, less 2.

  /// The i32 at position b of the stream that the key a names; both are i64. See ir/philox.h.
  Random,

  // The transcendental functions, which math/ expands into the ones above.
  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Erfc,
  NormalCdf,  ///< erfc(-x / sqrt(2)) / 2: the heart of GELU.
  Softplus,   ///< log(1 + exp(x)), with no overflow.
  Lgamma,
  Pow,
  Atan2,
  Hypot,
};

/// The dtypes that a function computes on.
enum class Domain : uint8_t { Any, Comparable, Numbers, Bits, Integers, Positions, Floats };

struct FnInfo {
  Fn fn;
  std::string_view name;
  int arity;
  Domain domain;
  int cost;  ///< In additions, roughly.
  /// The definition on floats, in float64. Unary functions ignore the second argument.
  double (*reference)(double, double) = nullptr;
};

const FnInfo& info(Fn fn);
std::optional<Fn> function_named(std::string_view name);

constexpr bool is_comparison(Fn fn) { return fn >= Fn::Eq && fn <= Fn::Le; }
constexpr bool is_transcendental(Fn fn) { return fn >= Fn::Exp; }

/// The dtype of `fn` on such operands, or an error if it does not take them. Not for the casts.
DType result_dtype(Fn fn, std::span<const DType> operands);

/// The definition of every function: what the interpreter and constant folding compute.
Scalar evaluate(Fn fn, DType result, std::span<const Scalar> operands);

/// The value of a reduction by `combine` over nothing.
Scalar identity_of(Fn combine, DType dtype);

}  // namespace spotweld
