// Complex arithmetic on pairs of real values. The gradients follow eager's convention: that of a
// complex number is the pair of the gradients of its parts.
#pragma once
#include "spotweld/ir/graph.h"

namespace spotweld::ops {

/// The parts have one dtype, and broadcast together.
struct Complex {
  Value re;
  Value im;
  /// What the parts were taken from, if anything. A gradient that reads an op's result must find
  /// that very node in the op's tensor.
  Value pairs = {};
};

/// One value with the parts along a new last dimension, as they lie in memory.
Value pairs_of(const Complex& z);
Complex parts_of(Value pairs);

Complex conjugate(const Complex& z);
Complex negative(const Complex& z);
Complex product(const Complex& z, const Complex& w);

/// No step of these overflows unless the result does.
Complex quotient(const Complex& z, const Complex& w);
Complex inverse(const Complex& z);
Value modulus(const Complex& z);
Value phase(const Complex& z);
/// The number of modulus 1 in the same direction, or 0.
Complex direction(const Complex& z);
Complex from_polar(Value radius, Value angle);

Complex exponential(const Complex& z);
Complex logarithm(const Complex& z);
Complex square_root(const Complex& z);
Complex inverse_root(const Complex& z);
Complex power(const Complex& z, double exponent);

}  // namespace spotweld::ops
