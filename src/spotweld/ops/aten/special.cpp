// Special functions, made of series and of the functions in ir/fn.h. Every coefficient comes from
// its series' own recurrence. At the poles and infinities each gives what eager does.
#include <cmath>
#include <limits>
#include <numbers>

#include "spotweld/ops/elementwise.h"

namespace spotweld::ops {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// The lowest power comes first.
Value polynomial(Value x, const std::vector<double>& coefficients) {
  Value total = x.constant_like(coefficients.back());
  for (size_t power = coefficients.size() - 1; power-- > 0;)
    total = fma(total, x, coefficients[power]);
  return total;
}

/// 1 + r(1) x + r(1) r(2) x^2 + ..., up to the power `degree`.
template <typename Ratio>
Value series(Value x, int degree, Ratio ratio) {
  std::vector<double> coefficients{1};
  for (int k = 1; k <= degree; ++k) coefficients.push_back(coefficients.back() * ratio(k));
  return polynomial(x, coefficients);
}

bool is_f32(Value x) { return x.dtype() == DType::F32; }

// The derivatives of lgamma. They are computed in f64.

Value power_of(Value x, int exponent) {
  if (exponent == 1) return x;
  const Value even = power_of(x * x, exponent / 2);
  return exponent % 2 == 0 ? even : even * x;
}

/// The sum of (x + k)^-s over k from 0, for x >= 0: ten terms, and then Euler and Maclaurin's
/// formula. For s = 1 it diverges, and this gives -digamma(x).
Value hurwitz_zeta(int s, Value x) {
  constexpr int kTerms = 10;
  const Value z = x + kTerms;
  const Value w = 1 / z;
  std::vector<double> corrections;
  double factor = s / 2.0;
  for (const double bernoulli :
       {1.0 / 6, -1.0 / 30, 1.0 / 42, -1.0 / 30, 5.0 / 66, -691.0 / 2730, 7.0 / 6}) {
    corrections.push_back(bernoulli * factor);
    const double k = 2.0 * static_cast<double>(corrections.size());
    factor *= (s + k - 1) * (s + k) / ((k + 1) * (k + 2));
  }
  const Value integral = s == 1 ? -log(z) : power_of(w, s - 1) * (1.0 / (s - 1));
  Value total = fma(power_of(w, s), fma(polynomial(w * w, corrections), w, 0.5), integral);
  for (int k = kTerms; k-- > 0;) total = total + power_of(1 / (k == 0 ? x : x + k), s);
  return total;
}

/// The same sum over all whole k. For s = 1 it is pi cot(pi x), and each next one is the slope of
/// the last, over -s. So all are polynomials in the cotangent.
Value periodic_zeta(int s, Value x) {
  std::vector<double> coefficients{0, pi};
  for (int last = 1; last < s; ++last) {
    std::vector<double> next(coefficients.size() + 1);
    for (size_t power = 1; power < coefficients.size(); ++power) {
      const double slope = coefficients[power] * static_cast<double>(power) * pi / last;
      next[power - 1] += slope;
      next[power + 1] += slope;
    }
    coefficients = std::move(next);
  }
  return polynomial(1 / call(Fn::Tan, (x - round(x)) * pi), coefficients);
}

Value polygamma(int order, Value argument) {
  const Value x = cast(argument, DType::F64);
  const int s = order + 1;
  const double sign = s % 2 == 0 ? 1 : -1;
  const Value is_negative = x < 0;
  const Value direct = hurwitz_zeta(s, select(is_negative, 1 - x, x));
  Value zeta;
  if (order == 1) {
    // The angle is rounded as eager's is, which makes the poles finite.
    const Value cosecant = pi / cast(call(Fn::Sin, argument * pi), DType::F64);
    zeta = select(is_negative, cosecant * cosecant - direct, direct);
  } else {
    zeta = select(is_negative, periodic_zeta(s, x) - direct * sign, direct);
    const Value is_whole = eq(x, round(x));
    zeta = order == 0
               ? select(is_negative & is_whole, kNan, zeta)
               : select(eq(x, kInfinity), kNan, select((x <= 0) & is_whole, kInfinity, zeta));
  }
  return with_derivative(
      cast(zeta * (sign * std::tgamma(s)), argument.dtype()), argument,
      [s](Value grad, Value in, Value /*y*/) { return grad * polygamma(s, in); });
}

/// (n, self), but (self, n) in place.
Tensor polygamma_op(const OpCall& op) {
  constexpr int64_t kHighestOrder = 16;
  const size_t self = op.is_tensor(0) ? 0 : 1;
  const int64_t order = op.integer(1 - self);
  if (order < 0) reject("the order cannot be negative, but is {}", order);
  if (order > kHighestOrder)
    fail(ErrorKind::Unsupported, "kernels go up to the order {}", kHighestOrder);
  const Elementwise x(op, {op.tensor(self)}, Takes::AsFloat);
  return x.result(polygamma(static_cast<int>(order), x[0]));
}

// The normal distribution

/// exp(x^2) erfc(x). The exponential would magnify the rounding of the square, so that is put back.
Value erfcx(Value x) {
  constexpr double kAsymptotic = 8;
  constexpr double kOverflows = -27;
  const Value a = clamp(x, kOverflows, kAsymptotic);
  const Value near = exp(a * a) * (call(Fn::Erfc, a) * (1 + fma(a, a, -(a * a))));
  const Value w = 1 / x;
  const Value far = series(w * w, is_f32(x) ? 5 : 16, [](int k) { return 0.5 - k; }) * w;
  return with_derivative(
      select(x > kAsymptotic, far * inv_sqrtpi, near), x,
      [](Value grad, Value in, Value y) { return grad * (2 * in * y - 2 * inv_sqrtpi); });
}

Value log_ndtr(Value x) {
  const Value t = x * (sqrt2 / 2);
  const Value y = select(x < -1, log(erfcx(-t) * 0.5) - t * t, log1p(call(Fn::Erfc, t) * -0.5));
  return with_derivative(y, x, [](Value grad, Value in, Value result) {
    return grad * (inv_sqrtpi / sqrt2) * exp(-(result + in * in * 0.5));
  });
}

/// The x >= 0 with erf(x) = y and erfc(x) = q, each of which is exact where it is the smaller.
/// Winitzki's closed form is within 0.3%, and Halley's method on log(erfc(x)) refines it.
Value inverse_error(Value y, Value q, Value log_q) {
  constexpr double kShape = 0.147;
  const Value w = -log(select(y < 0.5, fma(-y, y, 1), q * (2 - q)));
  const Value t = 2 / (pi * kShape) - w * 0.5;
  Value x = sqrt(fast_max(sqrt(t * t + w * (1 / kShape)) - t, 0));
  for (int step = 0; step < (is_f32(y) ? 1 : 2); ++step) {
    const Value is_near = x < 0.5;
    const Value scaled = erfcx(x);
    const Value excess = log1p(select(is_near, -call(Fn::Erf, x), scaled - 1)) -
                         select(is_near, log_q, fma(x, x, log_q));
    const Value newton = excess * scaled * (0.5 / inv_sqrtpi);
    x = x + newton / (fma(excess, 0.5, 1) - newton * x);
  }
  return select(eq(q, 0), kInfinity, x);
}

Value erfinv(Value x) {
  const Value y = copysign(inverse_error(abs(x), 1 - abs(x), log1p(-abs(x))), x);
  return with_derivative(y, x, [](Value grad, Value in, Value /*y*/) {
    const Value result = erfinv(in);  // Eager saves the input.
    return grad * (0.5 / inv_sqrtpi) * exp(result * result);
  });
}

Value ndtri(Value p) {
  const Value q = minimum(p, 1 - p) * 2;
  const Value y = copysign(inverse_error(abs(p - 0.5) * 2, q, log(q)) * sqrt2, p - 0.5);
  return with_derivative(y, p, [](Value grad, Value /*x*/, Value result) {
    return grad * (sqrt2 / inv_sqrtpi) * exp(result * result * 0.5);
  });
}

// Modified Bessel functions of the first kind

/// Of order 0 or 1, and if `is_scaled` times exp(-|x|). The power series serves up to where the
/// asymptotic one becomes accurate.
Value bessel_i(int order, bool is_scaled, Value x) {
  const Value a = abs(x);
  const double limit = is_f32(x) ? 9 : 20;
  const Value rising =
      series(a * a * 0.25, is_f32(x) ? 15 : 35, [=](int k) { return 1.0 / (k * (k + order)); });
  const Value near = order == 0 ? rising : rising * a * 0.5;
  const auto ratio = [=](int k) { return ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8.0 * k); };
  const Value far = series(1 / a, is_f32(x) ? 12 : 24, ratio) * (inv_sqrtpi / sqrt2) / sqrt(a);
  const Value size =
      is_scaled ? select(a < limit, near * exp(-a), far) : select(a < limit, near, far * exp(a));

  const auto rule = [=](Value grad, Value in, Value y) {
    Value slope = bessel_i(1 - order, is_scaled, in);
    if (is_scaled) slope = slope - y * sign(in);
    if (order == 0) return grad * slope;
    const Value is_tiny = abs(in) <= (is_f32(in) ? 0x1p-23 : 0x1p-52);
    return grad * select(is_tiny, 0.5, slope - y / select(is_tiny, 1, in));
  };
  return with_derivative(order == 0 ? size : select(x < 0, -size, size), x, rule);
}

Decomposition bessel(int order, bool is_scaled) {
  return unary(Takes::AsFloat, [=](Value x) { return bessel_i(order, is_scaled, x); });
}

/// For the ops that eager does not have for 16-bit floats.
Decomposition wide_only(Decomposition decompose) {
  return [decompose = std::move(decompose)](const OpCall& op) {
    if (is_half(op.tensor(0).dtype())) op.decline("eager does not take 16-bit floats");
    return decompose(op);
  };
}

}  // namespace

void add_special_functions(Table& table) {
  table.add_with_in_place({"digamma"},
                          unary(Takes::AsFloat, [](Value x) { return polygamma(0, x); }));
  table.add_with_in_place({"polygamma"}, polygamma_op);
  table.add_with_in_place({"erfinv"}, [](const OpCall& op) {
    const Tensor x = op.tensor(0);
    if (x.dtype() == DType::F64 && x.count() > 16384)
      op.decline("PyTorch is faster on so many f64");
    return unary(Takes::AsFloat, erfinv)(op);
  });
  table.add({"special_erfcx"}, wide_only(unary(Takes::AsFloat, erfcx)));
  table.add({"special_log_ndtr"}, wide_only(unary(Takes::AsFloat, log_ndtr)));
  table.add({"special_ndtri"}, wide_only(unary(Takes::AsFloat, ndtri)));
  table.add_with_in_place({"i0"}, bessel(0, /*is_scaled=*/false));
  table.add({"special_i1"}, bessel(1, /*is_scaled=*/false));
  table.add({"special_i0e"}, bessel(0, /*is_scaled=*/true));
  table.add({"special_i1e"}, bessel(1, /*is_scaled=*/true));
  table.add({"special_modified_bessel_i0"}, wide_only(bessel(0, /*is_scaled=*/false)));
  table.add({"special_modified_bessel_i1"}, wide_only(bessel(1, /*is_scaled=*/false)));
}

}  // namespace spotweld::ops
