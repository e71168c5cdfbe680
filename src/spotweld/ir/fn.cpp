#include "spotweld/ir/fn.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "spotweld/ir/philox.h"
#include "spotweld/support/error.h"

namespace spotweld {
namespace {

using enum Domain;

#define SPOTWELD_OF(expression) \
  []([[maybe_unused]] double a, [[maybe_unused]] double b) -> double { return expression; }

// Beyond this every scaling overflows or vanishes, and the conversion to int stays defined.
double scale(double a, double b) {
  return std::isnan(b) ? b : std::ldexp(a, static_cast<int>(std::clamp(b, -5000.0, 5000.0)));
}

constexpr std::array kFunctions{
    FnInfo{Fn::Cast, "cast", 1, Any, 1},
    FnInfo{Fn::Bitcast, "bitcast", 1, Any, 0},
    FnInfo{Fn::Select, "select", 3, Any, 1},
    FnInfo{Fn::Neg, "neg", 1, Numbers, 1, SPOTWELD_OF(-a)},
    FnInfo{Fn::Abs, "abs", 1, Numbers, 1, SPOTWELD_OF(std::abs(a))},
    FnInfo{Fn::Add, "add", 2, Numbers, 1, SPOTWELD_OF(a + b)},
    FnInfo{Fn::Sub, "sub", 2, Numbers, 1, SPOTWELD_OF(a - b)},
    FnInfo{Fn::Mul, "mul", 2, Numbers, 1, SPOTWELD_OF(a* b)},
    FnInfo{Fn::Div, "div", 2, Numbers, 12, SPOTWELD_OF(a / b)},
    FnInfo{Fn::Rem, "rem", 2, Numbers, 40, SPOTWELD_OF(std::fmod(a, b))},
    FnInfo{Fn::Min, "min", 2, Numbers, 2, SPOTWELD_OF(b < a || std::isnan(b) ? b : a)},
    FnInfo{Fn::Max, "max", 2, Numbers, 2, SPOTWELD_OF(b > a || std::isnan(b) ? b : a)},
    FnInfo{Fn::FastMin, "fast_min", 2, Numbers, 1, SPOTWELD_OF(b < a ? b : a)},
    FnInfo{Fn::FastMax, "fast_max", 2, Numbers, 1, SPOTWELD_OF(b > a ? b : a)},
    FnInfo{Fn::Not, "not", 1, Bits, 1},
    FnInfo{Fn::And, "and", 2, Bits, 1},
    FnInfo{Fn::Or, "or", 2, Bits, 1},
    FnInfo{Fn::Xor, "xor", 2, Bits, 1},
    FnInfo{Fn::Shl, "shl", 2, Integers, 1},
    FnInfo{Fn::Shr, "shr", 2, Integers, 1},
    FnInfo{Fn::Eq, "eq", 2, Comparable, 1, SPOTWELD_OF(a == b)},
    FnInfo{Fn::Ne, "ne", 2, Comparable, 1, SPOTWELD_OF(a != b)},
    FnInfo{Fn::Lt, "lt", 2, Comparable, 1, SPOTWELD_OF(a < b)},
    FnInfo{Fn::Le, "le", 2, Comparable, 1, SPOTWELD_OF(a <= b)},
    FnInfo{Fn::Fma, "fma", 3, Floats, 1},
    FnInfo{Fn::Floor, "floor", 1, Floats, 2, SPOTWELD_OF(std::floor(a))},
    FnInfo{Fn::Ceil, "ceil", 1, Floats, 2, SPOTWELD_OF(std::ceil(a))},
    FnInfo{Fn::Trunc, "trunc", 1, Floats, 2, SPOTWELD_OF(std::trunc(a))},
    FnInfo{Fn::Round, "round", 1, Floats, 2, SPOTWELD_OF(std::nearbyint(a))},
    FnInfo{Fn::Sqrt, "sqrt", 1, Floats, 16, SPOTWELD_OF(std::sqrt(a))},
    FnInfo{Fn::CopySign, "copysign", 2, Floats, 1, SPOTWELD_OF(std::copysign(a, b))},
    FnInfo{Fn::Scale, "scale", 2, Floats, 2, scale},
    FnInfo{Fn::Random, "random", 2, Positions, 32},
    FnInfo{Fn::Exp, "exp", 1, Floats, 16, SPOTWELD_OF(std::exp(a))},
    FnInfo{Fn::Exp2, "exp2", 1, Floats, 14, SPOTWELD_OF(std::exp2(a))},
    FnInfo{Fn::Expm1, "expm1", 1, Floats, 22, SPOTWELD_OF(std::expm1(a))},
    FnInfo{Fn::Log, "log", 1, Floats, 24, SPOTWELD_OF(std::log(a))},
    FnInfo{Fn::Log2, "log2", 1, Floats, 24, SPOTWELD_OF(std::log2(a))},
    FnInfo{Fn::Log10, "log10", 1, Floats, 24, SPOTWELD_OF(std::log10(a))},
    FnInfo{Fn::Log1p, "log1p", 1, Floats, 28, SPOTWELD_OF(std::log1p(a))},
    FnInfo{Fn::Sin, "sin", 1, Floats, 30, SPOTWELD_OF(std::sin(a))},
    FnInfo{Fn::Cos, "cos", 1, Floats, 30, SPOTWELD_OF(std::cos(a))},
    FnInfo{Fn::Tan, "tan", 1, Floats, 40, SPOTWELD_OF(std::tan(a))},
    FnInfo{Fn::Asin, "asin", 1, Floats, 36, SPOTWELD_OF(std::asin(a))},
    FnInfo{Fn::Acos, "acos", 1, Floats, 36, SPOTWELD_OF(std::acos(a))},
    FnInfo{Fn::Atan, "atan", 1, Floats, 32, SPOTWELD_OF(std::atan(a))},
    FnInfo{Fn::Sinh, "sinh", 1, Floats, 40, SPOTWELD_OF(std::sinh(a))},
    FnInfo{Fn::Cosh, "cosh", 1, Floats, 32, SPOTWELD_OF(std::cosh(a))},
    FnInfo{Fn::Tanh, "tanh", 1, Floats, 28, SPOTWELD_OF(std::tanh(a))},
    FnInfo{Fn::Asinh, "asinh", 1, Floats, 60, SPOTWELD_OF(std::asinh(a))},
    FnInfo{Fn::Acosh, "acosh", 1, Floats, 50, SPOTWELD_OF(std::acosh(a))},
    FnInfo{Fn::Atanh, "atanh", 1, Floats, 44, SPOTWELD_OF(std::atanh(a))},
    FnInfo{Fn::Erf, "erf", 1, Floats, 28, SPOTWELD_OF(std::erf(a))},
    FnInfo{Fn::Erfc, "erfc", 1, Floats, 50, SPOTWELD_OF(std::erfc(a))},
    FnInfo{Fn::NormalCdf, "normal_cdf", 1, Floats, 22,
           SPOTWELD_OF(std::erfc(-a / std::numbers::sqrt2) / 2)},
    FnInfo{Fn::Softplus, "softplus", 1, Floats, 26,
           SPOTWELD_OF(std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a))))},
    FnInfo{Fn::Lgamma, "lgamma", 1, Floats, 200, SPOTWELD_OF(std::lgamma(a))},
    FnInfo{Fn::Pow, "pow", 2, Numbers, 90, SPOTWELD_OF(std::pow(a, b))},
    FnInfo{Fn::Atan2, "atan2", 2, Floats, 44, SPOTWELD_OF(std::atan2(a, b))},
    FnInfo{Fn::Hypot, "hypot", 2, Floats, 40, SPOTWELD_OF(std::hypot(a, b))},
};

#undef SPOTWELD_OF

constexpr bool in_enum_order() {
  for (size_t i = 0; i < kFunctions.size(); ++i) {
    if (static_cast<size_t>(kFunctions.at(i).fn) != i) return false;
  }
  return true;
}
static_assert(in_enum_order());

bool admits(Domain domain, DType dtype) {
  switch (domain) {
    case Any: return true;
    case Comparable: return !is_half(dtype);
    case Numbers: return !is_half(dtype) && dtype != DType::Bool;
    case Bits: return !is_float(dtype);
    case Integers: return is_integer(dtype);
    case Positions: return dtype == DType::I64;
    case Floats: break;
  }
  return is_float(dtype) && !is_half(dtype);
}

/// Wraps. Only 1 and -1 have negative powers that are not 0.
int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t product = 1;
  auto square = static_cast<uint64_t>(base);
  for (auto rest = static_cast<uint64_t>(exponent); rest != 0; rest /= 2, square *= square) {
    if (rest % 2 == 1) product *= square;
  }
  return static_cast<int64_t>(product);
}

/// The result before it wraps to `width` bits.
int64_t on_integers(Fn fn, int64_t a, int64_t b, int width) {
  const auto left = static_cast<uint64_t>(a);
  const auto right = static_cast<uint64_t>(b);
  const auto negated = static_cast<int64_t>(0 - left);
  const bool shifts_out = b < 0 || b >= width;
  switch (fn) {
    case Fn::Neg: return negated;
    case Fn::Abs: return a < 0 ? negated : a;
    case Fn::Add: return static_cast<int64_t>(left + right);
    case Fn::Sub: return static_cast<int64_t>(left - right);
    case Fn::Mul: return static_cast<int64_t>(left * right);
    case Fn::Div: return b == 0 ? 0 : b == -1 ? negated : a / b;
    case Fn::Rem: return b == 0 || b == -1 ? 0 : a % b;
    case Fn::Pow: return integer_power(a, b);
    case Fn::Min:
    case Fn::FastMin: return std::min(a, b);
    case Fn::Max:
    case Fn::FastMax: return std::max(a, b);
    case Fn::Not: return ~a;
    case Fn::And: return a & b;
    case Fn::Or: return a | b;
    case Fn::Xor: return a ^ b;
    case Fn::Shl: return shifts_out ? 0 : static_cast<int64_t>(left << b);
    case Fn::Shr: return a >> (shifts_out ? 63 : b);
    case Fn::Random: return philox::word_at(a, b);
    case Fn::Eq: return a == b ? 1 : 0;
    case Fn::Ne: return a != b ? 1 : 0;
    case Fn::Lt: return a < b ? 1 : 0;
    case Fn::Le: return a <= b ? 1 : 0;
    default: fail(ErrorKind::Internal, "{} has no integer form", info(fn).name);
  }
}

}  // namespace

const FnInfo& info(Fn fn) { return kFunctions.at(static_cast<size_t>(fn)); }

std::optional<Fn> function_named(std::string_view name) {
  const auto found = std::ranges::find(kFunctions, name, &FnInfo::name);
  return found == kFunctions.end() ? std::nullopt : std::optional(found->fn);
}

DType result_dtype(Fn fn, std::span<const DType> operands) {
  const FnInfo& function = info(fn);
  if (std::ssize(operands) != function.arity) {
    fail(ErrorKind::Value, "{}: takes {} operands, but got {}", function.name, function.arity,
         operands.size());
  }
  if (fn == Fn::Select) {
    if (operands[0] != DType::Bool) {
      fail(ErrorKind::Value, "select: the condition is {}, not bool", name_of(operands[0]));
    }
    operands = operands.subspan(1);
  }
  for (const DType dtype : operands) {
    if (dtype != operands[0]) {
      fail(ErrorKind::Value, "{}: got both {} and {}. Cast one to the other.", function.name,
           name_of(operands[0]), name_of(dtype));
    }
  }
  if (!admits(function.domain, operands[0])) {
    fail(ErrorKind::Value, "{}: does not take {}. Cast it first.", function.name,
         name_of(operands[0]));
  }
  if (fn == Fn::Random) return DType::I32;
  return is_comparison(fn) ? DType::Bool : operands[0];
}

Scalar evaluate(Fn fn, DType result, std::span<const Scalar> operands) {
  const Scalar a = operands.front();
  const Scalar b = operands[std::min<size_t>(1, operands.size() - 1)];
  const Scalar c = operands.back();
  if (fn == Fn::Cast) return a.to(result);
  if (fn == Fn::Select) return a.as_bool() ? b : c;
  if (fn == Fn::Bitcast) {
    int64_t bytes = 0;
    a.store(&bytes);
    return Scalar::load(result, &bytes);
  }
  if (fn == Fn::Fma) {
    const auto single = [](Scalar x) { return static_cast<float>(x.as_double()); };
    if (result == DType::F32) return Scalar(std::fma(single(a), single(b), single(c))).to(result);
    return std::fma(a.as_double(), b.as_double(), c.as_double());
  }
  if (is_float(a.dtype()))
    return Scalar(info(fn).reference(a.as_double(), b.as_double())).to(result);
  const int64_t value = on_integers(fn, a.as_int(), b.as_int(), 8 * byte_size(a.dtype()));
  return Scalar(result == DType::Bool ? value & 1 : value).to(result);
}

Scalar identity_of(Fn combine, DType dtype) {
  switch (combine) {
    case Fn::Add:
    case Fn::Or: return Scalar(0).to(dtype);
    case Fn::Mul: return Scalar(1).to(dtype);
    case Fn::And: return Scalar(-1).to(dtype);
    case Fn::Min:
    case Fn::FastMin: return Scalar::highest(dtype);
    case Fn::Max:
    case Fn::FastMax: return Scalar::lowest(dtype);
    default: fail(ErrorKind::Value, "reduce: cannot combine by {}", info(combine).name);
  }
}

}  // namespace spotweld
