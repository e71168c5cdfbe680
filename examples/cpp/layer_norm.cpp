// A residual add and a layer norm as one kernel, on memory that this program owns.
#include <spotweld/spotweld.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

namespace sw = spotweld;

constexpr int64_t kWidth = 768;

std::vector<float> waves(int64_t count, double step) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = std::sin(step * i);
  return values;
}

/// The largest difference from the same sums in plain C++.
double error_of_row(const float* x, const float* residual, const float* weight, const float* y) {
  double mean = 0;
  double variance = 0;
  double error = 0;
  for (int i = 0; i < kWidth; ++i) mean += (x[i] + residual[i]) / kWidth;
  for (int i = 0; i < kWidth; ++i) variance += std::pow(x[i] + residual[i] - mean, 2) / kWidth;
  for (int i = 0; i < kWidth; ++i) {
    const double expected = (x[i] + residual[i] - mean) / std::sqrt(variance + 1e-5) * weight[i];
    error = std::max(error, std::isnan(y[i]) ? INFINITY : std::abs(y[i] - expected));
  }
  return error;
}

sw::Executable compile_norm() {
  sw::Graph graph;
  const sw::Value x = graph.input(sw::DType::F32, {sw::varying(256), kWidth});
  const sw::Value residual = graph.input(sw::DType::F32, {sw::varying(256), kWidth});
  const sw::Value weight = graph.input(sw::DType::F32, {kWidth});
  graph.output(sw::layer_norm(x + residual, {kWidth}, weight));
  return sw::compile(graph);
}

int main() {
  const sw::Executable norm = compile_norm();
  std::printf("%s", norm.explain().c_str());
  bool is_right = norm.kernels().size() == 1;

  for (const int64_t rows : {256, 1000, 77}) {
    const std::vector<float> x = waves(rows * kWidth, 0.37);
    const std::vector<float> residual = waves(rows * kWidth, 0.11);
    const std::vector<float> weight = waves(kWidth, 0.05);
    std::vector<float> y(rows * kWidth);
    norm.run({{x, {rows, kWidth}}, {residual, {rows, kWidth}}, {weight, {kWidth}}},
             {{y, {rows, kWidth}}});

    double error = 0;
    for (int64_t at = 0; at < rows * kWidth; at += kWidth)
      error = std::max(error, error_of_row(&x[at], &residual[at], weight.data(), &y[at]));
    std::printf("%4d rows: the largest error is %.1e\n", static_cast<int>(rows), error);
    is_right = is_right && error < 1e-5;
  }
  return is_right ? 0 : 1;
}
