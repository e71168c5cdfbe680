#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>

#include "spotweld/torchscript/builtins.h"

namespace spotweld::torchscript {
namespace {

using Integer = std::optional<int64_t>;

/// A script's integers wrap.
template <typename Op>
Integer wrapping(int64_t a, int64_t b) {
  return static_cast<int64_t>(Op()(static_cast<uint64_t>(a), static_cast<uint64_t>(b)));
}

Integer truncated_quotient(int64_t a, int64_t b) {
  if (b == 0 || (b == -1 && a == std::numeric_limits<int64_t>::min())) return std::nullopt;
  return a / b;
}

Integer floored_quotient(int64_t a, int64_t b) {
  const Integer quotient = truncated_quotient(a, b);
  return quotient && a % b != 0 && (a < 0) != (b < 0) ? *quotient - 1 : quotient;
}

Integer floored_remainder(int64_t a, int64_t b) {
  if (!truncated_quotient(a, b)) return std::nullopt;
  return a % b != 0 && (a < 0) != (b < 0) ? a % b + b : a % b;
}

Integer least(int64_t a, int64_t b) { return std::min(a, b); }
Integer greatest(int64_t a, int64_t b) { return std::max(a, b); }

using IntegerOp = Integer (*)(int64_t, int64_t);

template <IntegerOp kOp>
Outcome on_integers(Operands in, Trace& /*trace*/) {
  if (in.size() != 2 || !in[0].as<int64_t>() || !in[1].as<int64_t>()) return std::nullopt;
  const Integer result = kOp(*in[0].as<int64_t>(), *in[1].as<int64_t>());
  return result ? Outcome(*result) : std::nullopt;
}

bool is_arithmetic(const Value& value) { return value.as<int64_t>() || value.as<double>(); }

template <typename Op>
Outcome on_reals(Operands in, Trace& /*trace*/) {
  if (in.size() != 2 || !is_arithmetic(in[0]) || !is_arithmetic(in[1])) return std::nullopt;
  return Op()(in[0].number()->as_double(), in[1].number()->as_double());
}

template <typename Op>
Outcome arithmetic(Operands in, Trace& trace) {
  Outcome result = on_integers<wrapping<Op>>(in, trace);
  return result ? result : on_reals<Op>(in, trace);
}

Outcome add(Operands in, Trace& trace) {
  if (in.size() != 2 || !in[0].container() || !in[1].container()) {
    return arithmetic<std::plus<>>(in, trace);
  }
  std::vector<Value> items = in[0].container()->items;
  items.insert(items.end(), in[1].container()->items.begin(), in[1].container()->items.end());
  return make_container(in[0].container()->kind, std::move(items));
}

Outcome multiply(Operands in, Trace& trace) {
  static const Builtin repeat = container_builtin("aten::mul");
  Outcome product = arithmetic<std::multiplies<>>(in, trace);
  return product ? product : repeat(in, trace);
}

Outcome divide(Operands in, Trace& trace) {
  if (in.size() != 2 || !in[1].number() || !in[1].number()->as_bool()) return std::nullopt;
  return on_reals<std::divides<>>(in, trace);
}

Outcome negate(Operands in, Trace& /*trace*/) {
  if (in.size() != 1 || !is_arithmetic(in[0])) return std::nullopt;
  if (const auto* real = in[0].as<double>()) return -*real;
  return *wrapping<std::minus<>>(0, *in[0].as<int64_t>());
}

Outcome square_root(Operands in, Trace& /*trace*/) {
  if (in.size() != 1 || !is_arithmetic(in[0]) || in[0].number()->as_double() < 0) return {};
  return std::sqrt(in[0].number()->as_double());
}

template <typename Op>
Outcome order(Operands in, Trace& trace) {
  if (in.size() != 2 || !in[0].as<int64_t>() || !in[1].as<int64_t>())
    return on_reals<Op>(in, trace);
  return Op()(*in[0].as<int64_t>(), *in[1].as<int64_t>());
}

template <bool kWanted>
Outcome equality(Operands in, Trace& /*trace*/) {
  const auto equal = in.size() == 2 ? are_equal(in[0], in[1]) : std::nullopt;
  return equal ? Outcome(*equal == kWanted) : std::nullopt;
}

template <bool kWanted>
Outcome identity(Operands in, Trace& /*trace*/) {
  if (in.size() != 2) return std::nullopt;
  if (in[0].is_none() || in[1].is_none()) return (in[0].index() == in[1].index()) == kWanted;
  if (in[0].container() == nullptr) return std::nullopt;
  return (in[0].container() == in[1].container()) == kWanted;
}

template <typename Op>
Outcome bitwise(Operands in, Trace& trace) {
  if (in.size() != 2 || !in[0].as<bool>() || !in[1].as<bool>()) {
    return on_integers<wrapping<Op>>(in, trace);
  }
  return Op()(*in[0].as<bool>(), *in[1].as<bool>()) != 0;
}

Outcome logical_not(Operands in, Trace& /*trace*/) {
  return in.size() == 1 && in[0].as<bool>() ? Outcome(!*in[0].as<bool>()) : std::nullopt;
}

/// Reading a tensor's element is where control flow comes to depend on data.
template <DType kTo>
Outcome convert(Operands in, Trace& trace) {
  if (in.size() != 1) return std::nullopt;
  const std::optional<Scalar> number = in[0].tensor() ? trace.item(in[0]) : in[0].number();
  if (!number) return std::nullopt;
  if (kTo == DType::Bool) return number->as_bool();
  if (kTo == DType::F64) return number->as_double();
  if (!is_float(number->dtype())) return number->as_int();
  const double real = number->as_double();
  return std::abs(real) < 0x1p63 ? Outcome(static_cast<int64_t>(real)) : std::nullopt;
}

Outcome range_length(Operands in, Trace& /*trace*/) {
  constexpr int64_t kLimit = int64_t{1} << 60;
  const auto is_small = [](const Value& value) {
    return value.as<int64_t>() && *value.as<int64_t>() < kLimit && *value.as<int64_t>() > -kLimit;
  };
  if (in.size() != 3 || !std::ranges::all_of(in, is_small)) return std::nullopt;
  const int64_t step = *in[2].as<int64_t>();
  const Integer negated = floored_quotient(*in[0].as<int64_t>() - *in[1].as<int64_t>(), step);
  return negated ? Outcome(std::max<int64_t>(-*negated, 0)) : std::nullopt;
}

/// (index, start, step)
Outcome derive_index(Operands in, Trace& trace) {
  if (in.size() != 3) return std::nullopt;
  const Outcome offset = arithmetic<std::multiplies<>>(std::array{in[0], in[2]}, trace);
  return offset ? add(std::array{in[1], *offset}, trace) : std::nullopt;
}

/// Python's integers never wrap, and are divided and compared with floats exactly. A script's
/// operator agrees with it on those of up to `kBits` bits, and Python itself takes the rest.
template <Builtin kScripts, int kBits = std::numeric_limits<double>::digits>
Outcome as_python(Operands in, Trace& trace) {
  constexpr int64_t kLimit = int64_t{1} << kBits;
  const auto is_small = [](const Value& value) {
    const auto* integer = value.as<int64_t>();
    return integer == nullptr || (*integer >= -kLimit && *integer <= kLimit);
  };
  return std::ranges::all_of(in, is_small) ? kScripts(in, trace) : std::nullopt;
}

// Boxed sizes

Value boxed(int64_t number) { return std::make_shared<LazyTensor>(LazyTensor{.boxed = number}); }

Outcome box(Operands in, Trace& /*trace*/) {
  return in.size() == 1 && in[0].as<int64_t>() ? Outcome(boxed(*in[0].as<int64_t>())) : Outcome();
}

bool is_boxed(const Value& value) { return value.tensor() && value.tensor()->boxed; }

Outcome unbox(Operands in, Trace& /*trace*/) {
  return in.size() == 1 && is_boxed(in[0]) ? Outcome(*in[0].tensor()->boxed) : std::nullopt;
}

/// A saved program has its integer constants as 0-d tensors.
Integer integer_of(const Value& value, Trace& trace) {
  LazyTensor* tensor = value.tensor();
  if (tensor == nullptr) return value.as<int64_t>() ? Integer(*value.as<int64_t>()) : std::nullopt;
  if (!tensor->handle) return tensor->boxed;
  const auto shape = trace.shape_of(*tensor);
  if (!shape || shape->dtype != DType::I64 || !shape->sizes.empty()) return std::nullopt;
  return trace.item(value)->as_int();
}

/// A third operand is `alpha`.
template <IntegerOp kOp, bool kInPlace = false>
Outcome on_boxes(Operands in, Trace& trace) {
  if (in.size() < 2 || !(is_boxed(in[0]) || (is_boxed(in[1]) && !kInPlace))) return std::nullopt;
  if (in.size() > 2 && are_equal(in[2], int64_t{1}) != true) return std::nullopt;
  const Integer a = integer_of(in[0], trace);
  const Integer b = a ? integer_of(in[1], trace) : std::nullopt;
  const Integer result = b ? kOp(*a, *b) : std::nullopt;
  if (!result || !kInPlace) return result ? Outcome(boxed(*result)) : std::nullopt;
  in[0].tensor()->boxed = result;
  return in[0];
}

Outcome divide_boxes(Operands in, Trace& trace) {
  if (in.size() != 3 || !in[2].as<String>()) return std::nullopt;
  const std::string& rounding = **in[2].as<String>();
  if (rounding == "floor") return on_boxes<floored_quotient>(in.first(2), trace);
  return rounding == "trunc" ? on_boxes<truncated_quotient>(in.first(2), trace) : std::nullopt;
}

}  // namespace

std::optional<bool> are_equal(const Value& a, const Value& b, Depth depth) {
  if (a.is_none() || b.is_none()) return a.index() == b.index();
  if (const auto x = a.number(), y = b.number(); x && y) {
    return a.as<double>() || b.as<double>() ? x->as_double() == y->as_double()
                                            : x->as_int() == y->as_int();
  }
  if (a.as<String>() && b.as<String>()) return **a.as<String>() == **b.as<String>();
  if (a.as<Device>() && b.as<Device>()) return *a.as<Device>()->name == *b.as<Device>()->name;
  const Container* left = a.container();
  const Container* right = b.container();
  if (left == nullptr || right == nullptr || left->has_keys()) return std::nullopt;
  if (left->items.size() != right->items.size()) return false;
  for (size_t i = 0; i < left->items.size(); ++i) {
    const auto equal = are_equal(left->items[i], right->items[i], depth.inside());
    if (equal != true) return equal;
  }
  return true;
}

Builtin number_builtin(std::string_view kind) {
  static constexpr std::pair<std::string_view, Builtin> kTable[] = {
      {"aten::add", add},
      {"aten::sub", arithmetic<std::minus<>>},
      {"aten::mul", multiply},
      {"aten::div", divide},
      {"aten::floordiv", on_integers<floored_quotient>},
      {"aten::remainder", on_integers<floored_remainder>},
      {"aten::neg", negate},
      {"aten::sqrt", square_root},
      {"prim::min", on_integers<least>},
      {"prim::max", on_integers<greatest>},
      {"aten::eq", equality<true>},
      {"aten::ne", equality<false>},
      {"aten::lt", order<std::less<>>},
      {"aten::le", order<std::less_equal<>>},
      {"aten::gt", order<std::greater<>>},
      {"aten::ge", order<std::greater_equal<>>},
      {"aten::__is__", identity<true>},
      {"aten::__isnot__", identity<false>},
      {"aten::__and__", bitwise<std::bit_and<>>},
      {"aten::__or__", bitwise<std::bit_or<>>},
      {"aten::__xor__", bitwise<std::bit_xor<>>},
      {"aten::__not__", logical_not},
      {"aten::Bool", convert<DType::Bool>},
      {"aten::Int", convert<DType::I64>},
      {"aten::Float", convert<DType::F64>},
      {"aten::IntImplicit", unbox},
      {"aten::ScalarImplicit", unbox},
      {"aten::__range_length", range_length},
      {"aten::__derive_index", derive_index},
      {"operator::add", as_python<add>},
      {"operator::sub", as_python<arithmetic<std::minus<>>>},
      {"operator::mul", as_python<multiply, 31>},
      {"operator::truediv", as_python<divide>},
      {"operator::floordiv", on_integers<floored_quotient>},
      {"operator::mod", on_integers<floored_remainder>},
      {"operator::neg", as_python<negate>},
      {"operator::eq", as_python<equality<true>>},
      {"operator::ne", as_python<equality<false>>},
      {"operator::lt", as_python<order<std::less<>>>},
      {"operator::le", as_python<order<std::less_equal<>>>},
      {"operator::gt", as_python<order<std::greater<>>>},
      {"operator::ge", as_python<order<std::greater_equal<>>>},
  };
  return find_builtin(kTable, kind);
}

Builtin boxed_builtin(std::string_view kind) {
  static constexpr std::pair<std::string_view, Builtin> kTable[] = {
      {"prim::NumToTensor", box},
      {"aten::add", on_boxes<wrapping<std::plus<>>>},
      {"aten::sub", on_boxes<wrapping<std::minus<>>>},
      {"aten::mul", on_boxes<wrapping<std::multiplies<>>>},
      {"aten::add_", on_boxes<wrapping<std::plus<>>, true>},
      {"aten::sub_", on_boxes<wrapping<std::minus<>>, true>},
      {"aten::mul_", on_boxes<wrapping<std::multiplies<>>, true>},
      {"aten::div", divide_boxes},
      {"aten::floor_divide", on_boxes<floored_quotient>},
      {"aten::remainder", on_boxes<floored_remainder>},
  };
  return find_builtin(kTable, kind);
}

}  // namespace spotweld::torchscript
