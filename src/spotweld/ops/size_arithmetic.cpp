#include "spotweld/ops/size_arithmetic.h"

#include <cmath>

#include "spotweld/ops/table.h"

namespace spotweld::ops {
namespace {

using Function = Scalar (*)(Scalar, Scalar);

bool are_whole(Scalar a, Scalar b) { return !is_float(a.dtype()) && !is_float(b.dtype()); }

/// Python's integers never wrap, so one that would is refused.
int64_t whole(double value) {
  if (!(std::abs(value) < 0x1p63)) fail(ErrorKind::Value, "a size of {} is out of range", value);
  return static_cast<int64_t>(value);
}

template <typename Op>
Scalar arithmetic(Scalar a, Scalar b) {
  const double real = Op()(a.as_double(), b.as_double());
  if (!are_whole(a, b)) return real;
  whole(real);
  return static_cast<int64_t>(
      Op()(static_cast<uint64_t>(a.as_int()), static_cast<uint64_t>(b.as_int())));
}

template <typename Op>
Scalar compare(Scalar a, Scalar b) {
  return are_whole(a, b) ? Op()(a.as_int(), b.as_int()) : Op()(a.as_double(), b.as_double());
}

template <typename Op>
Scalar bitwise(Scalar a, Scalar b) {
  const Scalar bits = Op()(a.as_int(), b.as_int());
  return a.dtype() == DType::Bool && b.dtype() == DType::Bool ? bits.to(DType::Bool) : bits;
}

Scalar divide(Scalar a, Scalar b) {
  if (!b.as_bool()) fail(ErrorKind::Value, "a size is divided by zero");
  return a.as_double() / b.as_double();
}

Scalar floor_divide(Scalar a, Scalar b) {
  const double real = std::floor(divide(a, b).as_double());
  if (!are_whole(a, b)) return real;
  whole(real);
  const int64_t x = a.as_int();
  const int64_t y = b.as_int();
  return x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
}

Scalar modulo(Scalar a, Scalar b) {
  return arithmetic<std::minus<>>(a, arithmetic<std::multiplies<>>(floor_divide(a, b), b));
}

Scalar power(Scalar a, Scalar b) {
  const double real = std::pow(a.as_double(), b.as_double());
  return are_whole(a, b) && b.as_int() >= 0 ? Scalar(whole(real)) : Scalar(real);
}

template <double (*kRound)(double)>
Scalar rounded(Scalar a, Scalar /*none*/) {
  return is_float(a.dtype()) ? whole(kRound(a.as_double())) : a.as_int();
}

template <double (*kReal)(double)>
Scalar real(Scalar a, Scalar /*none*/) {
  return kReal(a.as_double());
}

Scalar negate(Scalar a, Scalar /*none*/) { return arithmetic<std::multiplies<>>(a, -1); }
bool is_less(Scalar a, Scalar b) { return compare<std::less<>>(a, b).as_bool(); }

const std::map<std::string_view, Function>& functions() {
  static const std::map<std::string_view, Function> by_name{
      {"add", arithmetic<std::plus<>>},
      {"sub", arithmetic<std::minus<>>},
      {"mul", arithmetic<std::multiplies<>>},
      {"truediv", divide},
      {"floordiv", floor_divide},
      {"mod", modulo},
      {"pow", power},
      {"lshift", [](Scalar a, Scalar b) { return arithmetic<std::multiplies<>>(a, power(2, b)); }},
      {"rshift", [](Scalar a, Scalar b) { return floor_divide(a, power(2, b)); }},
      {"min", [](Scalar a, Scalar b) { return is_less(b, a) ? b : a; }},
      {"max", [](Scalar a, Scalar b) { return is_less(a, b) ? b : a; }},
      {"eq", compare<std::equal_to<>>},
      {"ne", compare<std::not_equal_to<>>},
      {"lt", compare<std::less<>>},
      {"le", compare<std::less_equal<>>},
      {"gt", compare<std::greater<>>},
      {"ge", compare<std::greater_equal<>>},
      {"and_", bitwise<std::bit_and<>>},
      {"or_", bitwise<std::bit_or<>>},
      {"xor", bitwise<std::bit_xor<>>},
      {"not", [](Scalar a, Scalar /*none*/) { return Scalar(!a.as_bool()); }},
      {"neg", negate},
      {"pos", [](Scalar a, Scalar /*none*/) { return a; }},
      {"abs", [](Scalar a, Scalar none) { return is_less(a, 0) ? negate(a, none) : a; }},
      {"float", [](Scalar a, Scalar /*none*/) { return Scalar(a.as_double()); }},
      {"int", rounded<std::trunc>},
      {"trunc", rounded<std::trunc>},
      {"floor", rounded<std::floor>},
      {"ceil", rounded<std::ceil>},
      {"round", rounded<std::nearbyint>},
      {"sqrt", real<std::sqrt>},
      {"log2", real<std::log2>}};
  return by_name;
}

Results number(const OpCall& op) {
  if (op.text(0) == "ite") return Results(op.scalar(op.flag(1) ? 2 : 3));
  return Results(functions().at(op.text(0))(op.scalar(1), op.has(2) ? op.scalar(2) : Scalar()));
}

Results measure(const OpCall& op) {
  const std::string& question = op.text(0);
  const Tensor x = op.tensor(1);
  if (question == "numel") return Results(x.count());
  if (question == "storage_offset") return Results(x.layout().offset);
  if (x.rank() == 0) reject("{} has no dimensions", to_string(x));
  const size_t dim = wrap_dim(op.integer(2), x.rank());
  return Results(question == "size" ? x.size(dim) : x.layout().strides[dim]);
}

Results require(const OpCall& op) {
  if (op.flag(0)) return {};
  fail(ErrorKind::Value, "{}{}", op.text(1), op.has(2) ? to_string(op.scalar(2)) : "");
}

}  // namespace

bool is_number_function(std::string_view function) {
  return function == "ite" || functions().contains(function);
}

void add_size_arithmetic(Table& table) {
  table.add({kMeasureOp}, measure, Scope::Internal);
  table.add({kNumberOp}, number, Scope::Internal);
  table.add({kRequireOp}, require, Scope::Internal);
}

}  // namespace spotweld::ops
