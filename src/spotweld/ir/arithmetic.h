// Ordinary expressions on graph values and on kernel expressions.
//
// Nothing is promoted: operands have one dtype, and a C++ number takes the dtype of its neighbour.
#pragma once
#include <array>
#include <concepts>
#include <span>

#include "spotweld/ir/fn.h"

namespace spotweld {

template <typename T>
concept Symbolic = requires(T x, Scalar number, std::span<const T> operands) {
  { x.dtype() } -> std::same_as<DType>;
  { x.constant_like(number) } -> std::same_as<T>;
  { T::apply(Fn::Add, DType::F32, operands) } -> std::same_as<T>;
};

template <typename... Ts>
concept AnySymbolic = (Symbolic<Ts> || ...);

namespace detail {

template <typename First, typename... Rest>
auto first_symbolic(First first, Rest... rest) {
  if constexpr (Symbolic<First>) {
    return first;
  } else {
    return first_symbolic(rest...);
  }
}

template <Symbolic T, typename Operand>
T lift(T like, Operand operand) {
  if constexpr (Symbolic<Operand>) {
    return operand;
  } else {
    return like.constant_like(operand);
  }
}

template <Symbolic T, size_t N>
T apply_to(Fn fn, const std::array<T, N>& operands) {
  std::array<DType, N> dtypes{};
  for (size_t i = 0; i < N; ++i) dtypes[i] = operands[i].dtype();
  return T::apply(fn, result_dtype(fn, dtypes), operands);
}

}  // namespace detail

template <typename... Ts>
  requires AnySymbolic<Ts...>
auto call(Fn fn, Ts... operands) {
  const auto like = detail::first_symbolic(operands...);
  return detail::apply_to(fn, std::array{detail::lift(like, operands)...});
}

template <Symbolic T>
T cast(T x, DType dtype) {
  return x.dtype() == dtype ? x : T::apply(Fn::Cast, dtype, std::array{x});
}

template <Symbolic T>
T bitcast(T x, DType dtype) {
  return x.dtype() == dtype ? x : T::apply(Fn::Bitcast, dtype, std::array{x});
}

template <Symbolic T, typename A, typename B>
  requires AnySymbolic<A, B>
T select(T condition, A if_true, B if_false) {
  const T like = detail::first_symbolic(if_true, if_false);
  return call(Fn::Select, condition, detail::lift(like, if_true), detail::lift(like, if_false));
}

#define SPOTWELD_FUNCTION(name, fn)   \
  template <typename... Ts>           \
    requires AnySymbolic<Ts...>       \
  auto name(Ts... operands) {         \
    return call(Fn::fn, operands...); \
  }
#define SPOTWELD_OPERATOR(name, fn, left, right) \
  template <typename A, typename B>              \
    requires AnySymbolic<A, B>                   \
  auto name(A a, B b) {                          \
    return call(Fn::fn, left, right);            \
  }

SPOTWELD_OPERATOR(operator+, Add, a, b)
SPOTWELD_OPERATOR(operator-, Sub, a, b)
SPOTWELD_OPERATOR(operator*, Mul, a, b)
SPOTWELD_OPERATOR(operator/, Div, a, b)
SPOTWELD_OPERATOR(operator%, Rem, a, b)
SPOTWELD_OPERATOR(operator&, And, a, b)
SPOTWELD_OPERATOR(operator|, Or, a, b)
SPOTWELD_OPERATOR(operator^, Xor, a, b)
SPOTWELD_OPERATOR(operator<<, Shl, a, b)
SPOTWELD_OPERATOR(operator>>, Shr, a, b)
SPOTWELD_OPERATOR(operator<, Lt, a, b)
SPOTWELD_OPERATOR(operator<=, Le, a, b)
SPOTWELD_OPERATOR(operator>, Lt, b, a)
SPOTWELD_OPERATOR(operator>=, Le, b, a)

// Equality is spelled out, so that == never looks as if it compared two handles.
SPOTWELD_FUNCTION(eq, Eq)
SPOTWELD_FUNCTION(ne, Ne)
SPOTWELD_FUNCTION(abs, Abs)
SPOTWELD_FUNCTION(minimum, Min)
SPOTWELD_FUNCTION(maximum, Max)
SPOTWELD_FUNCTION(fast_min, FastMin)
SPOTWELD_FUNCTION(fast_max, FastMax)
SPOTWELD_FUNCTION(fma, Fma)
SPOTWELD_FUNCTION(floor, Floor)
SPOTWELD_FUNCTION(ceil, Ceil)
SPOTWELD_FUNCTION(trunc, Trunc)
SPOTWELD_FUNCTION(round, Round)
SPOTWELD_FUNCTION(sqrt, Sqrt)
SPOTWELD_FUNCTION(copysign, CopySign)
SPOTWELD_FUNCTION(exp, Exp)
SPOTWELD_FUNCTION(expm1, Expm1)
SPOTWELD_FUNCTION(log, Log)
SPOTWELD_FUNCTION(log1p, Log1p)
SPOTWELD_FUNCTION(tanh, Tanh)
SPOTWELD_FUNCTION(pow, Pow)

#undef SPOTWELD_FUNCTION
#undef SPOTWELD_OPERATOR

template <Symbolic T>
T operator-(T x) {
  return call(Fn::Neg, x);
}

template <Symbolic T>
T operator~(T x) {
  return call(Fn::Not, x);
}

template <Symbolic T>
T is_nan(T x) {
  return ne(x, x);
}

}  // namespace spotweld
