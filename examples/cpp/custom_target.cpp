// A target that runs softmax with a kernel of its own. Spotweld fuses what lies on either side,
// and supplies the gradient.
#include <spotweld/spotweld.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

namespace sw = spotweld;

int rows_seen = 0;

/// Stands for a vendor's library.
void softmax_of_rows(const float* x, float* y, int64_t rows, int64_t width) {
  for (int64_t row = 0; row < rows; ++row, x += width, y += width, ++rows_seen) {
    const float largest = *std::max_element(x, x + width);
    double total = 0;
    for (int64_t i = 0; i < width; ++i) total += y[i] = std::exp(x[i] - largest);
    for (int64_t i = 0; i < width; ++i) y[i] /= total;
  }
}

/// The schema is softmax.int(Tensor self, int dim, ScalarType? dtype).
sw::Kernel offer_softmax(const sw::Call& offered) {
  const sw::Type x = offered.type(0);
  const bool suits = x.dtype == sw::DType::F32 && x.sizes.size() == 2 && x.sizes[1] > 0 &&
                     offered.number(1) == 1 && !offered.has(2);
  if (!suits) return nullptr;
  return [x](const sw::Call& call) {
    softmax_of_rows(call.tensor(0).data<const float>(), call.result().data<float>(), x.sizes[0],
                    x.sizes[1]);
  };
}

int main() {
  constexpr int64_t kRows = 5;
  constexpr int64_t kWidth = 33;
  sw::Graph graph;
  const sw::Value x = graph.input(sw::DType::F32, {kRows, kWidth});
  const sw::Value p = sw::softmax(2 * sw::tanh(x), 1);
  const sw::Value entropy = -sw::sum(p * sw::log(p));
  graph.output(entropy);
  graph.output(sw::grad(entropy, {x})[0]);

  const sw::Target target = sw::Target::cpu().keeping("softmax", offer_softmax);
  const sw::Executable custom = sw::compile(graph, target);
  const sw::Executable usual = sw::compile(graph);
  std::printf("With our softmax:\n%sWithout:\n%s", custom.explain().c_str(),
              usual.explain().c_str());

  std::vector<float> input(kRows * kWidth);
  for (size_t i = 0; i < input.size(); ++i) input[i] = std::sin(0.7 * i);
  const auto run = [&](const sw::Executable& program) {
    std::vector<float> results(1 + input.size());
    program.run({{input, {kRows, kWidth}}}, {{&results[0], {}}, {&results[1], {kRows, kWidth}}});
    return results;
  };
  const bool agree = std::ranges::equal(run(custom), run(usual),
                                        [](float a, float b) { return std::abs(a - b) < 1e-5; });
  std::printf("Our kernel took %d rows, and the results %s\n", rows_seen,
              agree ? "agree" : "differ");
  return agree && rows_seen == kRows ? 0 : 1;
}
