// The common ops, as PyTorch defines them. `call` of graph.h reaches all the others.
#pragma once
#include <cstdint>
#include <optional>
#include <type_traits>
#include <vector>

#include "spotweld/graph.h"

namespace spotweld::cxx {

/// A Value or a number. An op needs at least one Value.
struct Term : Operand {
  Term(const Value& tensor) : Operand(tensor) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Term(T number) : Operand(number) {}
};

SPOTWELD_API Value operator+(const Term& a, const Term& b);
SPOTWELD_API Value operator-(const Term& a, const Term& b);
SPOTWELD_API Value operator*(const Term& a, const Term& b);
/// Integers give a float.
SPOTWELD_API Value operator/(const Term& a, const Term& b);
SPOTWELD_API Value operator-(const Value& x);
SPOTWELD_API Value pow(const Term& base, const Term& exponent);
SPOTWELD_API Value maximum(const Term& a, const Term& b);
SPOTWELD_API Value minimum(const Term& a, const Term& b);

SPOTWELD_API Value operator<(const Term& a, const Term& b);
SPOTWELD_API Value operator<=(const Term& a, const Term& b);
SPOTWELD_API Value operator>(const Term& a, const Term& b);
SPOTWELD_API Value operator>=(const Term& a, const Term& b);
SPOTWELD_API Value eq(const Term& a, const Term& b);
SPOTWELD_API Value ne(const Term& a, const Term& b);
SPOTWELD_API Value where(const Value& condition, const Term& a, const Term& b);

SPOTWELD_API Value abs(const Value& x);
SPOTWELD_API Value exp(const Value& x);
SPOTWELD_API Value log(const Value& x);
SPOTWELD_API Value sqrt(const Value& x);
SPOTWELD_API Value rsqrt(const Value& x);
SPOTWELD_API Value sin(const Value& x);
SPOTWELD_API Value cos(const Value& x);
SPOTWELD_API Value tanh(const Value& x);
SPOTWELD_API Value sigmoid(const Value& x);
SPOTWELD_API Value relu(const Value& x);
SPOTWELD_API Value gelu(const Value& x);
SPOTWELD_API Value cast(const Value& x, DType dtype);

// A negative dimension counts from the end. No dimensions mean all of them.
SPOTWELD_API Value sum(const Value& x, const Dims& dims = {}, bool keep_dims = false);
SPOTWELD_API Value mean(const Value& x, const Dims& dims = {}, bool keep_dims = false);
SPOTWELD_API Value amax(const Value& x, const Dims& dims = {}, bool keep_dims = false);
SPOTWELD_API Value amin(const Value& x, const Dims& dims = {}, bool keep_dims = false);
SPOTWELD_API Value softmax(const Value& x, int64_t dim);

/// One size may be -1, for whatever is left.
SPOTWELD_API Value reshape(const Value& x, const Dims& sizes);
SPOTWELD_API Value permute(const Value& x, const Dims& order);
SPOTWELD_API Value transpose(const Value& x, int64_t first, int64_t second);
SPOTWELD_API Value slice(const Value& x, int64_t dim, int64_t start, int64_t end, int64_t step = 1);
SPOTWELD_API Value cat(const std::vector<Value>& pieces, int64_t dim);

/// Over the last dimensions, which have the sizes `normalized`.
SPOTWELD_API Value layer_norm(const Value& x, const Dims& normalized,
                              const std::optional<Value>& weight = none,
                              const std::optional<Value>& bias = none, double epsilon = 1e-5);
SPOTWELD_API Value dropout(const Value& x, double probability);
/// The mean over the batch. `target` holds i64 classes, or probabilities.
SPOTWELD_API Value cross_entropy(const Value& logits, const Value& target);

// On floats, these three and their gradients are tiled kernels.
SPOTWELD_API Value matmul(const Value& a, const Value& b);
SPOTWELD_API Value linear(const Value& x, const Value& weight,
                          const std::optional<Value>& bias = none);
/// A list has a number for each of height and width, or one for both.
SPOTWELD_API Value conv2d(const Value& x, const Value& weight,
                          const std::optional<Value>& bias = none, const Dims& stride = {1},
                          const Dims& padding = {0}, const Dims& dilation = {1},
                          int64_t groups = 1);

/// A copy through which no gradient flows.
SPOTWELD_API Value detach(const Value& x);
/// Overwrites a tensor, or the part that a view shows. An input changes in the caller's memory.
SPOTWELD_API void assign(const Value& destination, const Term& source);

}  // namespace spotweld::cxx
