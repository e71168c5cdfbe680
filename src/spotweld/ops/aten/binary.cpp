// Arithmetic, comparisons and bit operations on two operands, either of which may be a number.
#include <cmath>
#include <numbers>

#include "spotweld/ops/elementwise.h"

namespace spotweld::ops {
namespace {

Decomposition function(Takes takes, Fn fn) {
  return binary(takes, [fn](Value a, Value b) { return call(fn, a, b); });
}

Decomposition logical(Fn fn) {
  return binary(Takes::All, [fn](Value a, Value b) { return call(fn, truth(a), truth(b)); });
}

bool has_wide_numbers(const OpCall& op, const Elementwise& x) {
  return op.conventions().wide_numbers && is_float(x.dtype());
}

/// Whether CUDA's kernel takes the operand by value, at the precision that it computes in.
bool is_wide_number(const OpCall& op, const Elementwise& x, const Tensor& operand) {
  const std::optional<int> argument = operand.root_argument();
  return has_wide_numbers(op, x) && (operand.is_number() || (argument && op.is_on_cpu(*argument)));
}

/// An operand of a sum, a product or a quotient.
Value term(const OpCall& op, const Elementwise& x, const Tensor& operand) {
  return operand.operand(is_wide_number(op, x, operand) ? compute_dtype(x.dtype()) : x.dtype());
}

/// a + alpha * b, or a - alpha * b.
Tensor add_scaled(const OpCall& op, Fn fn, const Tensor& a, const Tensor& b) {
  if (fn == Fn::Sub && (a.dtype() == DType::Bool || b.dtype() == DType::Bool)) {
    fail(ErrorKind::NotImplemented, "cannot subtract {} from {}. For masks use ^ or ~",
         to_string(b), to_string(a));
  }
  const Elementwise x(op, {a, b}, Takes::All);
  const DType alpha = op.dtype_of_number(2);
  const bool stray_bool = alpha == DType::Bool && x.dtype() != DType::Bool;
  if (stray_bool || (is_float(alpha) && !is_float(x.dtype()))) {
    reject("alpha cannot be {} for a result of {}", to_string(op.scalar(2)), name_of(x.dtype()));
  }
  const Value left = term(op, x, a);
  const Value right = term(op, x, b);
  if (op.is_always(2, 1)) return x.result(call(fn, left, right));
  const Value scale =
      has_wide_numbers(op, x) ? op.parameter(2, compute_dtype(x.dtype())) : x.parameter_at(2);
  const Value factor = fn == Fn::Sub ? -scale : scale;
  return x.result(is_float(x.dtype()) ? fma(right, factor, left) : left + right * factor);
}

/// Whether eager multiplies and divides by the second operand without first rounding it to 16 bits.
/// On the CPU it does so for any lone value.
bool is_unrounded(const OpCall& op, const Elementwise& x) {
  return has_wide_numbers(op, x) ? is_wide_number(op, x, op.tensor(1)) : op.tensor(1).count() == 1;
}

Value second_factor(const OpCall& op, const Elementwise& x) {
  return is_half(x.dtype()) && is_unrounded(op, x) ? op.tensor(1).value(DType::F32) : x[1];
}

Tensor multiply(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::All);
  return x.result(term(op, x, op.tensor(0)) * second_factor(op, x));
}

Tensor true_divide(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::AsFloat);
  const Value divisor = second_factor(op, x);
  const Value dividend = op.has(2) ? x[0] : term(op, x, op.tensor(0));
  // CUDA's kernel multiplies by a number's reciprocal, which may differ in the last bit.
  const bool is_inverted = is_wide_number(op, x, op.tensor(1));
  return x.result(is_inverted ? dividend * (1 / divisor) : dividend / divisor);
}

/// The second operand, which must not be an integer zero.
Value checked_divisor(const OpCall& op, const Elementwise& x) {
  if (is_float(x.dtype()) || element_count(x.sizes()) == 0) return x[1];
  if (const auto number = op.tensor(1).number(); number && number->to(x.dtype()).as_bool())
    return x[1];
  return op.check(x[1], ne(x[1], 0), ErrorKind::Runtime, "ZeroDivisionError: integer division by ");
}

/// Whether the quotient was rounded up, given its remainder with the dividend's sign.
Value rounded_up(Value rest, Value divisor) { return ne(rest, 0) & ne(rest < 0, divisor < 0); }

Value floor_quotient(Value a, Value b) {
  const Value rest = a % b;
  const Value excess = cast(rounded_up(rest, b), a.dtype());
  if (!is_float(a.dtype())) return a / b - excess;
  // a / b itself may round up to a whole number. This one is whole but for its rounding.
  const Value quotient = (a - rest) / b - excess;
  const Value below = floor(quotient);
  const Value whole = select(quotient - below > 0.5, below + 1, below);
  return select(eq(b, 0), a / b, select(eq(quotient, 0), copysign(quotient, a / b), whole));
}

Value truncated_quotient(Value a, Value b) { return is_float(a.dtype()) ? trunc(a / b) : a / b; }

Tensor divide_to_whole(const OpCall& op, Value (*quotient)(Value, Value)) {
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::Numbers);
  const Value b = is_float(x.dtype()) ? second_factor(op, x) : checked_divisor(op, x);
  return x.result(stepwise(quotient(x[0], b), {x[0], b}));
}

Tensor divide(const OpCall& op) {
  if (!op.has(2)) return true_divide(op);
  const std::string& mode = op.text(2);
  if (mode == "floor") return divide_to_whole(op, floor_quotient);
  if (mode != "trunc") reject("rounding_mode must be None, 'trunc' or 'floor', not '{}'", mode);
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::Numbers);
  if (is_half(x.dtype()) && !is_unrounded(op, x)) {
    // Here eager rounds the quotient to 16 bits before it truncates.
    const Tensor quotient = true_divide(op);
    return op.result(trunc(quotient.operand()), quotient.dtype(), quotient.layout().strides);
  }
  return divide_to_whole(op, truncated_quotient);
}

Tensor fmod(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::Numbers);
  return x.result(x[0] % checked_divisor(op, x));
}

Tensor remainder(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::Numbers);
  const Value b = checked_divisor(op, x);
  const Value rest = x[0] % b;
  const auto rule = [](Value grad, Value dividend, Value divisor, Value /*y*/) {
    return std::array{grad, -grad * detach(floor_quotient(dividend, divisor))};
  };
  return x.result(with_derivatives(select(rounded_up(rest, b), rest + b, rest), x[0], b, rule));
}

Value integer_power(Value base, int64_t exponent) {
  if (exponent == 0) return base.constant_like(1);
  if (exponent == 1) return base;
  const Value even = integer_power(base * base, exponent / 2);
  return exponent % 2 == 0 ? even : even * base;
}

/// Eager's special cases differ from pow at -0 and -inf, so they are more than short cuts.
Value float_power(Value x, double exponent, DType dtype) {
  if (exponent == 0 || exponent == 1 || exponent == 2 || exponent == 3) {
    return integer_power(x, static_cast<int64_t>(exponent));
  }
  if (exponent == 0.5 && dtype != DType::F16) return sqrt(x);
  if (exponent == -0.5 && dtype != DType::F16) return 1 / sqrt(x);
  if (exponent == -1) return 1 / x;
  if (exponent == -2) return 1 / (x * x);
  return pow(x, checked_cast(exponent, dtype));
}

Value differentiable_power(Value base, double exponent, DType dtype) {
  const Value y = float_power(base, exponent, dtype);
  if (exponent == 0) return stepwise(broadcast(y, base.sizes()), {base});
  return with_derivative(y, base, [exponent](Value grad, Value x, Value /*y*/) {
    return grad * (differentiable_power(x, exponent - 1, x.dtype()) * exponent);
  });
}

Tensor raise(const OpCall& op, Scalar exponent) {
  const Tensor base = op.tensor(0);
  const Elementwise x(op, {base},
                      common_dtype({base, Tensor::wrap(op.graph(), exponent)}, op.default_dtype()));
  if (is_float(x.dtype())) {
    // Eager's float32 loop keeps the exponent in float64, and these differ at 0 and below it.
    const auto is_whole = [](Scalar y) { return y.as_double() == std::trunc(y.as_double()); };
    if (x.dtype() == DType::F32 && !is_whole(exponent) && is_whole(exponent.to(DType::F32)))
      fail(ErrorKind::Unsupported, "the exponent {} is whole in f32", to_string(exponent));
    return x.result(differentiable_power(x[0], exponent.as_double(), x.dtype()));
  }
  if (exponent.as_int() < 0) {
    reject("cannot raise integers to the negative power {}", exponent.as_int());
  }
  return x.result(integer_power(x[0], checked_cast(exponent, x.dtype()).as_int()));
}

Tensor raise_number(const OpCall& op) {
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::Numbers);
  return op.result(pow(x[0], x[1]), x.dtype());
}

/// A sigmoid whose derivatives stay accurate where it rounds to 1.
Value share_of(Value lead) {
  return with_derivative(1 / (1 + exp(-lead)), lead,
                         [](Value grad, Value x, Value y) { return grad * y * share_of(-x); });
}

Value log_add_exp(Value a, Value b) {
  const Value y =
      select(eq(a, b) & ~is_finite(a), a, maximum(a, b) + call(Fn::Softplus, -abs(a - b)));
  return with_derivatives(y, a, b, [](Value grad, Value left, Value right, Value /*y*/) {
    return std::array{grad * share_of(left - right), grad * share_of(right - left)};
  });
}

Value log2_add_exp2(Value a, Value b) {
  const Value rest = log1p(call(Fn::Exp2, -abs(a - b))) * std::numbers::log2e;
  const Value y = select(eq(a, b) & ~is_finite(a), a, maximum(a, b) + rest);
  return with_derivatives(y, a, b, [](Value grad, Value left, Value right, Value /*y*/) {
    const Value lead = (left - right) * std::numbers::ln2;
    return std::array{grad * share_of(lead), grad * share_of(-lead)};
  });
}

Value xlog1py(Value x, Value y) {
  const auto rule = [](Value grad, Value a, Value b, Value /*result*/) {
    return std::array{select(eq(a, 0) & (b <= -1), 0, xlog1py(grad, b)), grad * a / (b + 1)};
  };
  return with_derivatives(select(eq(x, 0) & ~is_nan(y), 0, x * log1p(y)), x, y, rule);
}

Tensor heaviside(const OpCall& op) {
  require_same_dtype(op.tensor(0), op.tensor(1));
  const Elementwise x(op, {op.tensor(0), op.tensor(1)}, Takes::All);
  return x.result(select(eq(x[0], 0), x[1], cast(x[0] > 0, x[0].dtype())));
}

Tensor cross_product(const OpCall& op) {
  const Tensor a = op.tensor(0);
  const Tensor b = op.tensor(1);
  const size_t dim = wrap_dim(op.integer(2), a.rank());
  if (a.rank() != b.rank() || a.rank() == 0 || a.size(dim) != 3 || b.size(dim) != 3) {
    reject("dimension {} of {} and {} must have size 3", dim, to_string(a), to_string(b));
  }
  require_same_dtype(a, b);
  require_dtype(a.dtype(), Takes::Numbers);
  const auto turned = [dim](const Tensor& x, int64_t by) {
    return concat({slice(x.operand(), dim, by, 3 - by), slice(x.operand(), dim, 0, by)}, dim);
  };
  return op.result(turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1), a.dtype());
}

Value with_sign_of(Value a, Value b) {
  return with_derivatives(copysign(a, b), a, b, [](Value grad, Value x, Value other, Value y) {
    return std::array{grad * select(eq(x, 0), 0, detach(y / x)), zero_gradient(grad, other)};
  });
}

/// fmax or fmin.
Decomposition extreme_number(Fn fast) {
  return [fast](const OpCall& op) {
    const bool favours_first = op.conventions().fmax_favours_first;
    const auto rule = [=](Value grad, Value a, Value b, Value /*y*/) {
      const Value first_wins = (fast == Fn::FastMax ? a >= b : a <= b) | is_nan(b);
      const auto share = [&](Value unshared) {
        return favours_first ? unshared : select(eq(a, b), grad * 0.5, unshared);
      };
      return std::array{share(select(first_wins, grad, 0)), share(select(first_wins, 0, grad))};
    };
    return binary(Takes::All, [&](Value a, Value b) {
      return with_derivatives(select(is_nan(a), b, call(fast, a, b)), a, b, rule);
    })(op);
  };
}

void add_arithmetic(Table& table) {
  table.add_with_in_place({"add.Tensor", "add.Scalar"}, [](const OpCall& op) {
    return add_scaled(op, Fn::Add, op.tensor(0), op.tensor(1));
  });
  table.add_with_in_place({"sub.Tensor", "sub.Scalar"}, [](const OpCall& op) {
    return add_scaled(op, Fn::Sub, op.tensor(0), op.tensor(1));
  });
  table.add({"rsub.Tensor", "rsub.Scalar"},
            [](const OpCall& op) { return add_scaled(op, Fn::Sub, op.tensor(1), op.tensor(0)); });
  table.add_with_in_place({"mul.Tensor", "mul.Scalar"}, multiply);
  table.add_with_in_place({"div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode",
                           "true_divide.Tensor", "true_divide.Scalar"},
                          divide);
  table.add_with_in_place({"floor_divide", "floor_divide.Scalar"},
                          [](const OpCall& op) { return divide_to_whole(op, floor_quotient); });
  table.add_with_in_place({"fmod.Tensor", "fmod.Scalar"}, fmod);
  table.add_with_in_place({"remainder.Tensor", "remainder.Scalar"}, remainder);
  table.add({"remainder.Scalar_Tensor"}, remainder);

  table.add_with_in_place({"pow.Tensor_Tensor"}, function(Takes::Numbers, Fn::Pow));
  table.add_with_in_place({"pow.Tensor_Scalar"},
                          [](const OpCall& op) { return raise(op, op.scalar(1)); });
  table.add_with_in_place({"square"}, [](const OpCall& op) { return raise(op, 2); });
  table.add({"pow.Scalar"}, raise_number);

  table.add_with_in_place({"atan2"}, function(Takes::AsFloat, Fn::Atan2));
  table.add_with_in_place({"hypot"}, function(Takes::Floats, Fn::Hypot));
  table.add_with_in_place({"copysign.Tensor", "copysign.Scalar"},
                          binary(Takes::AsFloat, with_sign_of));
  table.add_with_in_place({"xlogy.Tensor", "xlogy.Scalar_Other"}, binary(Takes::AsFloat, xlogy));
  table.add({"xlogy.Scalar_Self"}, binary(Takes::AsFloat, xlogy));
  table.add({"logaddexp"}, binary(Takes::Floats, log_add_exp));
  table.add({"logaddexp2"}, binary(Takes::Floats, log2_add_exp2));
  table.add({"special_xlog1py", "special_xlog1py.self_scalar", "special_xlog1py.other_scalar"},
            binary(Takes::AsFloat, xlog1py));
  table.add({"linalg_cross"}, cross_product);
  table.add_with_in_place({"heaviside"}, heaviside);
}

void add_comparisons(Table& table) {
  table.add_with_in_place({"eq.Tensor", "eq.Scalar"}, function(Takes::All, Fn::Eq));
  table.add_with_in_place({"ne.Tensor", "ne.Scalar"}, function(Takes::All, Fn::Ne));
  table.add_with_in_place({"lt.Tensor", "lt.Scalar"}, function(Takes::All, Fn::Lt));
  table.add_with_in_place({"le.Tensor", "le.Scalar"}, function(Takes::All, Fn::Le));
  table.add_with_in_place({"gt.Tensor", "gt.Scalar"},
                          binary(Takes::All, [](Value a, Value b) { return a > b; }));
  table.add_with_in_place({"ge.Tensor", "ge.Scalar"},
                          binary(Takes::All, [](Value a, Value b) { return a >= b; }));

  table.add({"maximum", "max.other"}, function(Takes::All, Fn::Max));
  table.add({"minimum", "min.other"}, function(Takes::All, Fn::Min));
  table.add({"fmax"}, extreme_number(Fn::FastMax));
  table.add({"fmin"}, extreme_number(Fn::FastMin));
}

/// bitwise_<name> and the Python operator __<symbol>__.
void add_bitwise(Table& table, const std::string& name, const std::string& symbol, Fn fn) {
  const bool is_shift = fn == Fn::Shl || fn == Fn::Shr;
  const Decomposition decompose = function(is_shift ? Takes::Integers : Takes::Bits, fn);
  const std::string bitwise = "bitwise_" + name;
  const std::string dunder = "__" + symbol + "__";
  table.add_with_in_place({bitwise + ".Tensor", bitwise + (is_shift ? ".Tensor_Scalar" : ".Scalar"),
                           dunder + ".Tensor", dunder + ".Scalar"},
                          decompose);
  table.add({bitwise + ".Scalar_Tensor"}, decompose);
}

}  // namespace

void add_binary_ops(Table& table) {
  add_arithmetic(table);
  add_comparisons(table);
  add_bitwise(table, "and", "and", Fn::And);
  add_bitwise(table, "or", "or", Fn::Or);
  add_bitwise(table, "xor", "xor", Fn::Xor);
  add_bitwise(table, "left_shift", "lshift", Fn::Shl);
  add_bitwise(table, "right_shift", "rshift", Fn::Shr);
  table.add_with_in_place({"logical_and"}, logical(Fn::And));
  table.add_with_in_place({"logical_or"}, logical(Fn::Or));
  table.add_with_in_place({"logical_xor"}, logical(Fn::Xor));
}

}  // namespace spotweld::ops
