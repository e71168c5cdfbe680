#include "spotweld/ops.h"

namespace spotweld::cxx {
namespace {

bool is_value(const Term& term) { return std::holds_alternative<Value>(term.value); }

}  // namespace

// An op's tensor may be a number, as in Python.
Value operator+(const Term& a, const Term& b) { return call("add.Tensor", {a, b, 1}); }
Value operator-(const Term& a, const Term& b) { return call("sub.Tensor", {a, b, 1}); }
Value operator*(const Term& a, const Term& b) {
  return is_value(a) ? call("mul.Tensor", {a, b}) : call("mul.Tensor", {b, a});
}
Value operator/(const Term& a, const Term& b) { return call("div.Tensor", {a, b}); }
Value operator-(const Value& x) { return call("neg", {x}); }

Value pow(const Term& base, const Term& exponent) {
  if (!is_value(base)) return call("pow.Scalar", {base, exponent});
  return call(is_value(exponent) ? "pow.Tensor_Tensor" : "pow.Tensor_Scalar", {base, exponent});
}
Value maximum(const Term& a, const Term& b) { return call("maximum", {a, b}); }
Value minimum(const Term& a, const Term& b) { return call("minimum", {a, b}); }

Value operator<(const Term& a, const Term& b) { return call("lt.Tensor", {a, b}); }
Value operator<=(const Term& a, const Term& b) { return call("le.Tensor", {a, b}); }
Value operator>(const Term& a, const Term& b) { return call("gt.Tensor", {a, b}); }
Value operator>=(const Term& a, const Term& b) { return call("ge.Tensor", {a, b}); }
Value eq(const Term& a, const Term& b) { return call("eq.Tensor", {a, b}); }
Value ne(const Term& a, const Term& b) { return call("ne.Tensor", {a, b}); }
Value where(const Value& condition, const Term& a, const Term& b) {
  return call("where.self", {condition, a, b});
}

Value abs(const Value& x) { return call("abs", {x}); }
Value exp(const Value& x) { return call("exp", {x}); }
Value log(const Value& x) { return call("log", {x}); }
Value sqrt(const Value& x) { return call("sqrt", {x}); }
Value rsqrt(const Value& x) { return call("rsqrt", {x}); }
Value sin(const Value& x) { return call("sin", {x}); }
Value cos(const Value& x) { return call("cos", {x}); }
Value tanh(const Value& x) { return call("tanh", {x}); }
Value sigmoid(const Value& x) { return call("sigmoid", {x}); }
Value relu(const Value& x) { return call("relu", {x}); }
Value gelu(const Value& x) { return call("gelu", {x, "none"}); }
Value cast(const Value& x, DType dtype) { return call("to.dtype", {x, dtype, false, false, none}); }

Value sum(const Value& x, const Dims& dims, bool keep_dims) {
  return call("sum.dim_IntList", {x, dims, keep_dims, none});
}
Value mean(const Value& x, const Dims& dims, bool keep_dims) {
  return call("mean.dim", {x, dims, keep_dims, none});
}
Value amax(const Value& x, const Dims& dims, bool keep_dims) {
  return call("amax", {x, dims, keep_dims});
}
Value amin(const Value& x, const Dims& dims, bool keep_dims) {
  return call("amin", {x, dims, keep_dims});
}
Value softmax(const Value& x, int64_t dim) { return call("softmax.int", {x, dim, none}); }

Value reshape(const Value& x, const Dims& sizes) { return call("reshape", {x, sizes}); }
Value permute(const Value& x, const Dims& order) { return call("permute", {x, order}); }
Value transpose(const Value& x, int64_t first, int64_t second) {
  return call("transpose.int", {x, first, second});
}
Value slice(const Value& x, int64_t dim, int64_t start, int64_t end, int64_t step) {
  return call("slice.Tensor", {x, dim, start, end, step});
}
Value cat(const std::vector<Value>& pieces, int64_t dim) { return call("cat", {pieces, dim}); }

Value layer_norm(const Value& x, const Dims& normalized, const std::optional<Value>& weight,
                 const std::optional<Value>& bias, double epsilon) {
  return call("layer_norm", {x, normalized, weight, bias, epsilon, true});
}
Value dropout(const Value& x, double probability) {
  return call("dropout", {x, probability, true});
}
Value cross_entropy(const Value& logits, const Value& target) {
  constexpr int kMean = 1;
  constexpr int kIgnoredClass = -100;
  return call("cross_entropy_loss", {logits, target, none, kMean, kIgnoredClass, 0.0});
}

Value matmul(const Value& a, const Value& b) { return call("matmul", {a, b}); }
Value linear(const Value& x, const Value& weight, const std::optional<Value>& bias) {
  return call("linear", {x, weight, bias});
}
Value conv2d(const Value& x, const Value& weight, const std::optional<Value>& bias,
             const Dims& stride, const Dims& padding, const Dims& dilation, int64_t groups) {
  return call("conv2d", {x, weight, bias, stride, padding, dilation, groups});
}

Value detach(const Value& x) { return call("detach_copy", {x}); }

void assign(const Value& destination, const Term& source) {
  if (is_value(source)) {
    call("copy_", {destination, source, false});
  } else {
    call("fill_.Scalar", {destination, source});
  }
}

}  // namespace spotweld::cxx
