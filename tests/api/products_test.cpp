// Matrix products and convolutions against plain loops, and gradients against differences.
#include "arrays.h"

namespace api_test {
namespace {

using Function = std::function<Value(const Values&)>;

Executable compile_function(const Arrays& inputs, const Function& function) {
  return compile(graph_of(inputs, [&](const Values& x) { return Values{function(x)}; }));
}

/// Of two stacks of one length, or of a stack and one matrix.
Array plain_product(const Array& a, const Array& b, int64_t m, int64_t k, int64_t n, Dims sizes) {
  Array y(std::move(sizes), 0);
  for (size_t at = 0; at < y.values.size(); ++at) {
    const size_t matrix = at / (m * n);
    for (int64_t i = 0; i < k; ++i) {
      y.values[at] += a.values[(at / n * k + i) % a.values.size()] *
                      b.values[((matrix * k + i) * n + at % n) % b.values.size()];
    }
  }
  return y;
}

/// Compares each gradient with a central difference along a random direction.
void expect_gradients(const Arrays& inputs, const Function& function) {
  const Function loss = [&](const Values& x) { return sum(sin(function(x))); };
  const Executable forward = compile_function(inputs, loss);
  const Arrays gradients =
      run(compile(graph_of(inputs, [&](const Values& x) { return grad(loss(x), x); })), inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    constexpr double kStep = 1e-6;
    const Array direction = noise(inputs[i].sizes);
    Arrays above = inputs;
    Arrays below = inputs;
    double slope = 0;
    for (size_t at = 0; at < direction.values.size(); ++at) {
      above[i].values[at] += kStep * direction.values[at];
      below[i].values[at] -= kStep * direction.values[at];
      slope += gradients[i].values[at] * direction.values[at];
    }
    const double rise = run(forward, above)[0].values[0] - run(forward, below)[0].values[0];
    EXPECT_NEAR(slope, rise / (2 * kStep), 1e-6 * (1 + std::abs(slope))) << "input " << i;
  }
}

TEST(Matmul, IsOneKernelForEachFormOfOperands) {
  struct Case {
    Dims a, b, y;
    int64_t m, k, n;
    int64_t product_kernels = 1;
  };
  const std::vector<Case> cases{
      {{5, 7}, {7, 3}, {5, 3}, 5, 7, 3, 0},
      {{7}, {7}, {}, 1, 7, 1, 0},
      {{5, 1}, {1, 3}, {5, 3}, 5, 1, 3, 0},
      {{5, 37}, {37, 3}, {5, 3}, 5, 37, 3},
      {{37}, {2, 37, 3}, {2, 3}, 1, 37, 3},
      {{2, 5, 37}, {37}, {2, 5}, 5, 37, 1},
      {{2, 4, 5, 7}, {7, 19}, {2, 4, 5, 19}, 5, 7, 19},
      {{2, 4, 5, 37}, {4, 37, 3}, {2, 4, 5, 3}, 5, 37, 3},
      {{1, 5, 7}, {4, 7, 3}, {4, 5, 3}, 5, 7, 3},
      {{41, 20, 30}, {41, 30, 25}, {41, 20, 25}, 20, 30, 25},  // Shared among threads.
  };
  for (const auto& [a, b, y, m, k, n, products] : cases) {
    SCOPED_TRACE(to_string({kF64, a}) + " by " + to_string({kF64, b}));
    const Arrays inputs{noise(a), noise(b)};
    const Executable program =
        compile(graph_of(inputs, [](const Values& x) { return Values{matmul(x[0], x[1])}; }),
                Target::cpu(2));
    EXPECT_EQ(program.kernels().size(), 1);
    EXPECT_EQ(product_kernels(program), products);
    expect_near(run(program, inputs)[0], plain_product(inputs[0], inputs[1], m, k, n, y));
  }
}

TEST(Matmul, ReadsViewsWhereTheyLie) {
  const Arrays inputs{noise({12, 16}), noise({12, 16})};
  const std::vector<std::function<Value(const Value&)>> views{
      [](const Value& x) { return slice(x, 1, 2, 7); },
      [](const Value& x) { return slice(x, 0, 1, 12, 2); },
      [](const Value& x) { return transpose(reshape(x, {6, 2, 16}), 0, 1); },
      [](const Value& x) { return slice(x, 1, 0, 16, 2); },
      [](const Value& x) { return call("flip", {x, Dims{0}}); },
      [](const Value& x) { return call("expand", {slice(x, 0, 0, 1), Dims{4, 16}, false}); },
  };
  for (const auto& view : views) {
    const Executable program = compile_function(
        inputs, [&](const Values& x) { return matmul(view(x[0]), transpose(view(x[1]), -1, -2)); });
    const Executable by_sums = compile_function(inputs, [&](const Values& x) {
      return sum(call("unsqueeze", {view(x[0]), -2}) * call("unsqueeze", {view(x[1]), -3}), {-1});
    });
    // The last view repeats one row, which leaves a single sum.
    EXPECT_EQ(product_kernels(program), &view == &views.back() ? 0 : 1);
    EXPECT_EQ(product_kernels(by_sums), 0);
    EXPECT_EQ(program.kernels().size(), 1) << program.explain();
    expect_near(run(program, inputs)[0], run(by_sums, inputs)[0]);
  }
}

TEST(Matmul, TakesTheCallersStridesAndEveryDtype) {
  for (const DType dtype : {kF32, DType::BF16, DType::I32}) {
    Graph graph;
    const Value a = cast(graph.input(kF32, {2, varying(2)}), dtype);
    graph.output(cast(matmul(a, cast(graph.input(kF32, {varying(2), 2}), dtype)), kF32));
    const Executable program = compile(graph);
    EXPECT_EQ(program.kernels().size(), 1);
    const std::vector<float> x{1, 2, 3, 4, 5, 6};
    std::vector<float> y(5, -1);
    program.run({{x, {2, 2}, {1, 3}}, {x, {2, 2}, {0, 2}}}, {{y, {2, 2}, {1, 3}}});
    EXPECT_THAT(y, ElementsAre(5, 7, -1, 15, 21));
    program.run({{x, {2, 0}}, {x, {0, 2}}}, {{y, {2, 2}}});
    EXPECT_THAT(y, ElementsAre(0, 0, 0, 0, 21));
  }
}

TEST(Linear, RunsWhatFollowsItInTheSameKernel) {
  const Arrays inputs{noise({2, 5, 7}), noise({7, 7}), noise({7})};
  const Executable program = compile_function(
      inputs, [](const Values& x) { return linear(tanh(2 * linear(x[0], x[1], x[2])), x[1]); });
  EXPECT_EQ(program.explain(), "1. tiles: linear mul tanh\n2. tiles: linear\n");

  Array transposed({7, 7});
  for (int at = 0; at < 49; ++at) transposed.values[at] = inputs[1].values[at % 7 * 7 + at / 7];
  Array hidden = plain_product(inputs[0], transposed, 10, 7, 7, {2, 5, 7});
  for (int at = 0; at < 70; ++at)
    hidden.values[at] = std::tanh(2 * (hidden.values[at] + inputs[2].values[at % 7]));
  expect_near(run(program, inputs)[0], plain_product(hidden, transposed, 10, 7, 7, {2, 5, 7}));
}

struct Convolution {
  Dims x, weight, stride, padding, dilation;
  int64_t groups;

  Value operator()(const Values& v) const {
    return conv2d(v[0], v[1], v[2], stride, padding, dilation, groups);
  }

  Array plain(const Arrays& v) const {
    Dims sizes{x[0], weight[0]};
    for (int i = 0; i < 2; ++i) {
      const int64_t reach = dilation[i] * (weight[2 + i] - 1);
      sizes.push_back((x[2 + i] + 2 * padding[i] - reach - 1) / stride[i] + 1);
    }
    Array y(sizes);
    const int64_t taps = weight[1] * weight[2] * weight[3];
    for (int64_t at = 0; at < std::ssize(y.values); ++at) {
      const int64_t plane = at / (sizes[2] * sizes[3]);
      const int64_t filter = plane % sizes[1];
      y.values[at] = v[2].values[filter];
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t channel = filter / (weight[0] / groups) * weight[1] + tap * weight[1] / taps;
        const int64_t row = at / sizes[3] % sizes[2] * stride[0] - padding[0] +
                            tap / weight[3] % weight[2] * dilation[0];
        const int64_t column =
            at % sizes[3] * stride[1] - padding[1] + tap % weight[3] * dilation[1];
        if (row < 0 || row >= x[2] || column < 0 || column >= x[3]) continue;
        y.values[at] +=
            v[1].values[filter * taps + tap] *
            v[0].values[((plane / sizes[1] * x[1] + channel) * x[2] + row) * x[3] + column];
      }
    }
    return y;
  }
};

TEST(Conv2d, MatchesPlainLoopsAndHasTheirGradients) {
  const std::vector<Convolution> cases{
      {{2, 3, 7, 9}, {4, 3, 3, 3}, {1, 1}, {1, 1}, {1, 1}, 1},
      {{3, 4, 11, 8}, {6, 2, 3, 2}, {2, 3}, {0, 2}, {2, 1}, 2},
      {{1, 5, 6, 6}, {7, 5, 1, 1}, {1, 1}, {0, 0}, {1, 1}, 1},
      {{2, 3, 5, 5}, {3, 1, 2, 5}, {4, 1}, {3, 0}, {1, 1}, 3},
  };
  for (const Convolution& convolution : cases) {
    SCOPED_TRACE(to_string({kF64, convolution.weight}));
    const Arrays inputs{noise(convolution.x), noise(convolution.weight),
                        noise({convolution.weight[0]})};
    const Executable program = compile_function(inputs, convolution);
    EXPECT_EQ(product_kernels(program), 1);
    expect_near(run(program, inputs)[0], convolution.plain(inputs));
    expect_gradients(inputs, convolution);
  }
}

TEST(Conv2d, TakesOneImageOrNone) {
  const Function convolve = [](const Values& x) { return conv2d(x[0], x[1]); };
  const Arrays one{Array({2, 3, 3}, 1), Array({1, 2, 2, 2}, 0.5)};
  expect_near(run(compile_function(one, convolve), one)[0], Array({1, 2, 2}, 4));
  const Arrays empty{Array({0, 2, 3, 3}), one[1]};
  const Function slope = [&](const Values& x) { return grad(sum(convolve(x)), x)[1]; };
  expect_near(run(compile_function(empty, slope), empty)[0], Array({1, 2, 2, 2}, 0));
}

TEST(Products, NameWhatIsWrongWithTheirOperands) {
  Graph graph;
  const auto of = [&](const Dims& sizes) { return graph.input({kF32, sizes}); };
  const Value image = of({1, 4, 5, 5});
  const Value weight = of({2, 4, 3, 3});
  EXPECT_REFUSES("the left has 3 columns and the right has 4 rows", matmul(of({2, 3}), of({4, 5})));
  EXPECT_REFUSES("matmul: cannot broadcast", matmul(of({2, 3, 3}), of({4, 3, 3})));
  EXPECT_REFUSES("each needs a dimension", matmul(of({}), of({3})));
  EXPECT_REFUSES("expected one dtype", matmul(of({3}), cast(of({3}), kF64)));
  EXPECT_REFUSES("f32[3, 4] does not suit an input of sizes [2, 3]",
                 linear(of({2, 3}), of({3, 4})));
  EXPECT_REFUSES("linear: cannot broadcast [2, 4] with [3]",
                 linear(of({2, 3}), of({4, 3}), of({3})));
  EXPECT_REFUSES("3 or 4 dimensions", conv2d(of({5, 5}), weight));
  EXPECT_REFUSES("does not suit the 4 channels", conv2d(image, weight, none, {1}, {0}, {1}, 2));
  EXPECT_REFUSES("stride must be from 1", conv2d(image, weight, none, {1, 0}));
  EXPECT_REFUSES("padding needs one number or 2", conv2d(image, weight, none, {1}, {}));
  EXPECT_REFUSES("spans 7 pixels", conv2d(image, weight, none, {1}, {0}, {3}));
}

TEST(Grad, PassesThroughProductsToAnyOrder) {
  const Function stacked = [](const Values& x) { return matmul(tanh(x[0]), x[1]); };
  const Function dense = [](const Values& x) {
    return linear(gelu(layer_norm(linear(x[0], x[1], x[2]), {4})), x[1]);
  };
  const Convolution convolution{{2, 2, 5, 4}, {2, 2, 3, 2}, {2, 1}, {1, 0}, {1, 1}, 1};
  const auto differentiated = [](Function function) -> Function {
    return [=](const Values& x) { return grad(sum(cos(function(x))), x)[0]; };
  };
  const Arrays stacks{noise({2, 1, 3, 4}), noise({3, 4, 2})};
  const Arrays layers{noise({3, 4}), noise({4, 4}), noise({4})};
  expect_gradients(stacks, stacked);
  expect_gradients(stacks, differentiated(differentiated(stacked)));
  expect_gradients(layers, differentiated(dense));
  expect_gradients({noise(convolution.x), noise(convolution.weight), noise({2})},
                   differentiated(convolution));
}

TEST(Grad, RunsOnlyTheProductsThatItNeedsAndCopiesNoneOfThem) {
  const Arrays inputs{noise({9, 11}), noise({10, 11}), noise({7, 10}), noise({9, 7})};
  const Executable program = compile(graph_of(inputs, [](const Values& x) {
    return grad(linear(tanh(linear(x[0], x[1])), x[2]), {x[1], x[2]}, x[3]);
  }));
  // The first product, one gradient for each weight, and one for the hidden layer.
  EXPECT_EQ(product_kernels(program), 4);
  EXPECT_EQ(program.kernels().size(), 4) << program.explain();
}

TEST(Grad, GivesDerivativesOfAnyOrderInOneKernel) {
  Graph graph;
  const Value x = graph.input(kF64, {});
  Value y = x * sin(x);
  for (int order = 1; order <= 4; ++order) y = grad(y, {x})[0];
  graph.output(y);
  const Executable program = compile(graph);
  EXPECT_EQ(program.kernels().size(), 1);
  expect_near(run(program, {Array({}, 0.7)})[0],
              Array({}, 0.7 * std::sin(0.7) - 4 * std::cos(0.7)));
}

TEST(Grad, TakesIntermediatesAndGivesZerosWhereNothingFlows) {
  const Arrays inputs{Array({2}, 3), Array({2}, 5)};
  const Arrays y =
      run(compile(graph_of(inputs,
                           [](const Values& x) {
                             const Value h = x[0] * x[0];
                             const Value twin = x[0] * x[0];
                             return grad(sum(h * h + twin * detach(x[1])), {h, twin, x[0], x[1]});
                           })),
          inputs);
  expect_near(y[0], Array({2}, 18));
  expect_near(y[1], Array({2}, 5));
  expect_near(y[2], Array({2}, (18 + 5) * 6));
  expect_near(y[3], Array({2}, 0));
}

TEST(Grad, IsByWhatATensorHoldsNow) {
  const Arrays inputs{Array({2}, 3)};
  const Graph graph = graph_of(inputs, [](const Values& x) {
    const Value squares = x[0] * x[0];
    assign(x[0], x[0] + 1);
    return grad(sum(squares + 5 * x[0]), x);
  });
  expect_near(run(compile(graph), inputs)[0], Array({2}, 5));
}

TEST(Grad, RefusesWhatHasNoGradient) {
  Graph graph;
  const Value x = graph.input(kF32, {2, 3});
  const Value labels = graph.input(DType::I64, {2});
  const Value loss = cross_entropy(x, labels);
  EXPECT_REFUSES("f32[2, 3] needs a cotangent", grad(x * x, {x}));
  EXPECT_REFUSES("cannot be f32[]", grad(x * x, {x}, loss));
  EXPECT_REFUSES("i64[] is not a float", grad(sum(labels), {x}));
  EXPECT_REFUSES("xs[1]: it is not a float", grad(loss, {x, labels}));
  EXPECT_REFUSES("it is a view", grad(loss, {transpose(x, 0, 1)}));
  assign(x, x + 1);
  EXPECT_REFUSES("overwritten after y", grad(loss, {x}));
}

}  // namespace
}  // namespace api_test
