#include "spotweld/ops/complex/numbers.h"

#include <cmath>
#include <numbers>

#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

using Inputs = std::span<const Complex>;
/// Gives one gradient for each input.
using Rule = std::function<std::vector<Complex>(const Complex& grad, const Complex& y, Inputs)>;

Complex with_rule(const Complex& y, const std::vector<Complex>& inputs, Rule rule) {
  if (!y.re.graph().keeps_markers()) return y;
  const auto flat = [](Inputs numbers) {
    std::vector<Value> parts;
    for (const Complex& z : numbers) parts.insert(parts.end(), {z.re, z.im});
    return parts;
  };
  const auto on_parts = [flat, rule = std::move(rule)](Value grad, Value result,
                                                       std::span<const Value> parts) {
    std::vector<Complex> numbers;
    for (size_t i = 0; i < parts.size(); i += 2) numbers.push_back({parts[i], parts[i + 1]});
    return flat(rule(parts_of(grad), parts_of(result), numbers));
  };
  return parts_of(with_derivative(pairs_of(y), flat(inputs), on_parts));
}

/// For a real function `y` of `z`, with the gradient `slope(z)`.
Value with_slope(Value y, const Complex& z, Complex (*slope)(const Complex&)) {
  return with_derivatives(y, z.re, z.im, [slope](Value grad, Value re, Value im, Value /*y*/) {
    const Complex rate = slope({re, im});
    return std::array{grad * rate.re, grad * rate.im};
  });
}

Complex scaled(const Complex& z, auto factor) { return {z.re * factor, z.im * factor}; }

Complex one_like(const Complex& z) { return {z.re.constant_like(1), z.re.constant_like(0)}; }

Value length(const Complex& z) { return call(Fn::Hypot, z.re, z.im); }

Value is_infinite(Value x) { return eq(abs(x), Scalar::highest(x.dtype())); }

/// i * z
Complex turned(const Complex& z) { return {-z.im, z.re}; }

/// `x` over the modulus of `z`, or 0 where that is.
Complex per_modulus(const Complex& x, const Complex& z) {
  const Value size = modulus(z);
  const Value is_zero = eq(size, 0);
  const Value divisor = select(is_zero, 1, size);
  return {select(is_zero, 0, x.re / divisor), select(is_zero, 0, x.im / divisor)};
}

/// Divides above and below by the divisor's larger part, so that nothing is squared.
Complex divide(const Complex& z, const Complex& w) {
  const Value is_flat = abs(w.re) >= abs(w.im);
  const Value larger = select(is_flat, w.re, w.im);
  const Value smaller = select(is_flat, w.im, w.re);
  const Value is_zero = is_flat & eq(larger, 0);
  const Value ratio = smaller / larger;
  const Value scale = 1 / select(is_zero, 0, fma(smaller, ratio, larger));
  const Value first = select(is_flat, z.re, z.im);
  const Value second = select(is_flat, z.im, z.re);
  const Value across = fma(-first, ratio, second);
  return {select(is_zero, z.re, fma(second, ratio, first)) * scale,
          select(is_zero, z.im, select(is_flat, across, -across)) * scale};
}

/// The power of 4 by which to multiply `z`, so that its modulus is neither infinite nor subnormal.
Value exponent_to_scale(const Complex& z) {
  const double largest = largest_finite(z.re.dtype());
  const Value larger = fast_max(abs(z.re), abs(z.im));
  return select(larger > largest / 4, -1, select(larger < 8 / largest, z.re.constant_like(30), 0));
}

Complex times_two_to(const Complex& z, Value exponent) {
  return {call(Fn::Scale, z.re, exponent), call(Fn::Scale, z.im, exponent)};
}

Complex whole_power(const Complex& z, int exponent) {
  if (exponent == 1) return z;
  const Complex even = whole_power(product(z, z), exponent / 2);
  return exponent % 2 == 0 ? even : product(even, z);
}

Complex raise(const Complex& z, double exponent) {
  constexpr double kMostFactors = 16;
  if (exponent == 0)
    return {z.re.graph().constant(Scalar(1).to(z.re.dtype()), z.re.sizes()), z.re.constant_like(0)};
  if (exponent == 0.5) return square_root(z);
  if (exponent == -0.5) return inverse_root(z);
  if (exponent == -1 || exponent == -2) return inverse(raise(z, -exponent));
  if (exponent != std::trunc(exponent) || std::abs(exponent) > kMostFactors)
    return exponential(scaled(logarithm(z), exponent));
  if (exponent > 0) return whole_power(z, static_cast<int>(exponent));
  const Complex y = whole_power(inverse(z), static_cast<int>(-exponent));
  const Value vanishes = is_infinite(z.re) | is_infinite(z.im);
  return {select(vanishes, 0, y.re), select(vanishes, 0, y.im)};
}

}  // namespace

Value pairs_of(const Complex& z) {
  if (z.pairs.is_defined()) return z.pairs;
  const Dims sizes = broadcast_sizes(z.re.sizes(), z.im.sizes());
  const auto column = [&](Value part) { return unsqueeze(broadcast(part, sizes), sizes.size()); };
  return concat({column(z.re), column(z.im)}, sizes.size());
}

Complex parts_of(Value pairs) {
  const size_t last = pairs.rank() - 1;
  const auto part = [&](int64_t at) { return squeeze(slice(pairs, last, at, 1), dim_set(last)); };
  return {part(0), part(1), pairs};
}

Complex conjugate(const Complex& z) { return {z.re, -z.im}; }

Complex negative(const Complex& z) { return {-z.re, -z.im}; }

Complex product(const Complex& z, const Complex& w) {
  return {z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re};
}

Complex quotient(const Complex& z, const Complex& w) {
  return with_rule(divide(z, w), {z, w}, [](const Complex& grad, const Complex& /*y*/, Inputs in) {
    const Complex slope = quotient(quotient(in[0], in[1]), in[1]);
    return std::vector{quotient(grad, conjugate(in[1])), product(negative(grad), conjugate(slope))};
  });
}

Complex inverse(const Complex& z) {
  return with_rule(divide(one_like(z), z), {z},
                   [](const Complex& grad, const Complex& y, Inputs /*in*/) {
                     return std::vector{product(negative(grad), conjugate(product(y, y)))};
                   });
}

Value modulus(const Complex& z) { return with_slope(length(z), z, direction); }

Value phase(const Complex& z) {
  return with_slope(call(Fn::Atan2, z.im, z.re), z,
                    [](const Complex& x) { return per_modulus(turned(direction(x)), x); });
}

Complex direction(const Complex& z) {
  return with_rule(per_modulus(z, z), {z}, [](const Complex& grad, const Complex& y, Inputs in) {
    const Value sideways = grad.im * y.re - grad.re * y.im;
    return std::vector{per_modulus(scaled(turned(y), sideways), in[0])};
  });
}

/// Eager finds the radius's gradient from the result, so it is 0 at a radius of 0.
Complex from_polar(Value radius, Value angle) {
  const Complex y = scaled({call(Fn::Cos, angle), call(Fn::Sin, angle)}, radius);
  return with_rule(y, {{radius, angle}}, [](const Complex& grad, const Complex& z, Inputs /*in*/) {
    const auto along = [&](const Complex& way) { return grad.re * way.re + grad.im * way.im; };
    return std::vector{Complex{along(direction(z)), along(turned(z))}};
  });
}

Complex exponential(const Complex& z) {
  // A cosine can bring a modulus that is too large back into range, so that comes in two factors.
  const Value is_large = z.re > std::floor(std::log(largest_finite(z.re.dtype())));
  const Value first = exp(select(is_large, z.re * 0.5, z.re));
  const Value second = select(is_large, first, 1);
  // A modulus of 0 or infinity shows in the result, even if the angle means nothing.
  const Value is_lost = is_infinite(z.re) & ~is_finite(z.im);
  const Value angle = select(is_lost, 0, z.im);
  const Value im = select(eq(z.im, 0), z.im, first * call(Fn::Sin, angle) * second);
  const Complex y{first * call(Fn::Cos, angle) * second, im};
  return with_rule(y, {z}, [](const Complex& grad, const Complex& result, Inputs /*in*/) {
    return std::vector{product(grad, conjugate(result))};
  });
}

Complex logarithm(const Complex& z) {
  const Value shift = exponent_to_scale(z) * 2;
  const Value size = length(times_two_to(z, shift));
  // Near the unit circle, rounding the modulus would lose most of its logarithm.
  const Value larger = fast_max(abs(z.re), abs(z.im));
  const Value smaller = fast_min(abs(z.re), abs(z.im));
  const Value near = log1p(fma(smaller, smaller, (larger - 1) * (larger + 1))) * 0.5;
  const Value is_near = (size > 0.75) & (size < 1.5);
  const Complex y{select(is_near, near, log(size) - shift * std::numbers::ln2),
                  call(Fn::Atan2, z.im, z.re)};
  return with_rule(y, {z}, [](const Complex& grad, const Complex& /*y*/, Inputs in) {
    return std::vector{quotient(grad, conjugate(in[0]))};
  });
}

Complex square_root(const Complex& z) {
  const Value shift = exponent_to_scale(z);
  const Complex x = times_two_to(z, shift * 2);
  const Value larger = call(Fn::Scale, sqrt((abs(x.re) + length(x)) * 0.5), -shift);
  const Value height = abs(z.im);
  const Value is_unbounded = is_infinite(height);
  const Value smaller = select(eq(larger, 0) | is_unbounded, height, height / (larger * 2));
  const Value is_left = z.re < 0;
  const Complex y{select(is_unbounded, height, select(is_left, smaller, larger)),
                  copysign(select(is_left, larger, smaller), z.im)};
  return with_rule(y, {z}, [](const Complex& grad, const Complex& root, Inputs /*in*/) {
    return std::vector{quotient(grad, scaled(conjugate(root), 2))};
  });
}

Complex inverse_root(const Complex& z) {
  return with_rule(inverse(square_root(z)), {z},
                   [](const Complex& grad, const Complex& y, Inputs /*in*/) {
                     return std::vector{product(grad, conjugate(scaled(whole_power(y, 3), -0.5)))};
                   });
}

Complex power(const Complex& z, double exponent) {
  return with_rule(
      raise(z, exponent), {z}, [exponent](const Complex& grad, const Complex& /*y*/, Inputs in) {
        const Complex& x = in[0];
        if (exponent == 0)
          return std::vector{Complex{zero_gradient(grad.re, x.re), zero_gradient(grad.im, x.im)}};
        return std::vector{product(grad, conjugate(scaled(power(x, exponent - 1), exponent)))};
      });
}

}  // namespace spotweld::ops
