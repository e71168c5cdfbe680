// Building graphs: the ops, the mistakes, and text.
#include <array>
#include <map>
#include <sstream>

#include "arrays.h"

namespace api_test {
namespace {

TEST(Ops, ElementwiseOnesMatchTheStandardLibraryInOneKernel) {
  const Arrays inputs{noise({37}), noise({37})};
  const auto formula = [](auto a, auto b) {
    using std::abs, std::exp, std::log, std::sqrt, std::sin, std::cos, std::tanh, std::pow;
    return (2 - a) / (3 + b) * exp(-a) + 1 / sqrt(abs(b) + 1) - log(2 + sin(a)) * cos(b) +
           tanh(0.5 * a) + pow(a, 2) + pow(2, b) + pow(a + 2, b);
  };
  const Executable program = compile(graph_of(inputs, [&](const Values& x) -> Values {
    const Value& a = x[0];
    const Value& b = x[1];
    const Value flags = cast(a < b, kF64) + 2 * cast(0 <= a, kF64) + 4 * cast(a > 0.5, kF64) +
                        8 * cast(b >= a, kF64) + 16 * cast(eq(a, a), kF64) +
                        32 * cast(ne(a, a), kF64);
    return {formula(a, b), flags + where(a < b, maximum(a, 0), minimum(0.25, b)),
            sigmoid(a) + relu(b) + gelu(a) + rsqrt(b + 2)};
  }));
  EXPECT_THAT(schedules_of(program), ElementsAre("pointwise"));
  const Arrays y = run(program, inputs);
  for (size_t i = 0; i < 37; ++i) {
    const double a = inputs[0].values[i];
    const double b = inputs[1].values[i];
    const int flags = (a < b) + 2 * (0 <= a) + 4 * (a > 0.5) + 8 * (b >= a) + 16;
    EXPECT_NEAR(y[0].values[i], formula(a, b), 1e-12);
    EXPECT_EQ(y[1].values[i], flags + (a < b ? std::max(a, 0.0) : std::min(0.25, b)));
    EXPECT_NEAR(y[2].values[i],
                1 / (1 + std::exp(-a)) + std::max(b, 0.0) + a * std::erfc(-a / std::sqrt(2)) / 2 +
                    1 / std::sqrt(b + 2),
                1e-12);
  }
}

TEST(Ops, ReductionsAndViewsFollowPyTorch) {
  Array x({2, 3});
  x.values = {1, 5, 3, 4, 2, 9};
  const Arrays y = run(
      compile(graph_of({x},
                       [](const Values& v) -> Values {
                         const Value& a = v[0];
                         return {sum(a),
                                 mean(a, {-1}, true),
                                 amax(a, {0}) - amin(a, {0}),
                                 reshape(transpose(a, 0, 1), {-1}),
                                 cat({slice(a, 1, 0, 3, 2), slice(permute(a, {1, 0}), 0, 1, 2)}, 0),
                                 softmax(log(a), 0)};
                       })),
      {x});
  EXPECT_THAT(y[0].values, ElementsAre(24));
  EXPECT_EQ(y[1].sizes, (Dims{2, 1}));
  EXPECT_THAT(y[1].values, ElementsAre(3, 5));
  EXPECT_THAT(y[2].values, ElementsAre(3, 3, 6));
  EXPECT_THAT(y[3].values, ElementsAre(1, 4, 5, 2, 3, 9));
  EXPECT_THAT(y[4].values, ElementsAre(1, 3, 4, 9, 5, 2));
  EXPECT_NEAR(y[5].values[2], 0.25, 1e-15);
}

TEST(Ops, AnyOtherIsCalledByItsAtenName) {
  Graph graph;
  const Value x = graph.input(kF32, {1, 4, 4});
  const Value pooled = call("max_pool2d", {x, Dims{2, 2}, Dims{2, 2}, 0, 1, false});
  const std::vector<Value> largest = graph.call("max.dim", {pooled, -1, false});
  const Value ramp = graph.call("arange", {2, DType::I64, none, none, none})[0];
  graph.output(largest[0] + ramp);
  graph.output(largest[1]);

  const std::array<float, 16> image{9, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7};
  std::array<float, 2> values{};
  std::array<int64_t, 2> positions{};
  compile(graph).run({{image, {1, 4, 4}}}, {{values, {1, 2}}, {positions, {1, 2}}});
  EXPECT_THAT(values, ElementsAre(9, 8));
  EXPECT_THAT(positions, ElementsAre(0, 1));
}

TEST(Ops, PromoteDtypesAsPyTorchDoes) {
  Graph graph;
  const Value bytes = graph.input(DType::U8, {2});
  const Value half = graph.input(DType::F16, {2});
  EXPECT_EQ((bytes / 2).type(), (Type{kF32, {2}}));
  graph.output(bytes + 200);
  graph.output(half * 2.0 + bytes);
  graph.output(bytes > 50);

  const std::array<uint8_t, 2> a{1, 100};
  const std::array<uint16_t, 2> b{0x3c00, 0x3800};  // 1 and 0.5.
  std::array<uint8_t, 2> wrapped{};
  std::array<uint16_t, 2> sums{};
  std::array<bool, 2> flags{};
  compile(graph).run({{a, {2}}, {DType::F16, b.data(), {2}}},
                     {{wrapped, {2}}, {DType::F16, sums.data(), {2}}, {flags, {2}}});
  EXPECT_THAT(wrapped, ElementsAre(201, 44));
  EXPECT_THAT(sums, ElementsAre(0x4200, 0x5650));  // 3 and 101.
  EXPECT_THAT(flags, ElementsAre(false, true));
}

/// As the refusal of too many operands lists them.
Names parameter_types_of(const std::string& op) {
  std::string message;
  try {
    Graph().call(op, std::vector<Operand>(99, none));
  } catch (const Error& error) {
    message = error.what();
  }
  EXPECT_THAT(message, testing::EndsWith("but got 99")) << op;
  Names types;
  std::istringstream words(message.substr(op.size() + 1, message.find(')') - op.size() - 1));
  for (std::string type, name; words >> type >> name;) types.push_back(type);
  return types;
}

TEST(Ops, EachTakesAnyOperandsOrSaysWhyNot) {
  std::mt19937 random(1);
  int accepted = 0;
  const Names ops = op_names();
  EXPECT_THAT(ops, testing::IsSupersetOf({"add.Tensor", "conv2d", "grid_sampler_2d"}));
  for (const std::string& op : ops) {
    Graph graph;
    const Value matrix = graph.input(kF32, {2, 2});
    const Value image = graph.input(kF32, {2, 2, 2, 2});
    const Value index = graph.input(DType::I64, {2});
    const Value empty = graph.input(DType::Bool, {0, 2});
    const std::map<std::string, std::vector<Operand>> by_type{
        {"Tensor", {matrix, image, index, graph.input(kF32, {2}), graph.input(kF32, {}), empty, 2}},
        {"Tensor[", {Values{matrix, image}, Values{index}, Values{matrix}, Values{}}},
        {"int", {0, 1, 2, -1, 7}},
        {"int[", {1, Dims{}, Dims{1}, Dims{2, 2}, Dims{0, -1, 3}}},
        {"Scalar", {0, 2, -1, 0.5, true}},
        {"Scalar[", {Dims{1}, std::vector{0.5, 2.0}}},
        {"float", {0, -1, 0.5}},
        {"float[", {Dims{}, std::vector{0.5, 2.0}}},
        {"bool", {false, true}},
        {"str", {"none", "sum"}},
        {"ScalarType", {kF64, DType::I8}},
        {"MemoryFormat", {MemoryFormat::ChannelsLast, MemoryFormat::Preserve}}};
    const Names types = parameter_types_of(op);
    for (int trial = 0; trial < 40; ++trial) {
      std::vector<Operand> operands;
      for (const std::string& type : types) {
        const bool is_list = type.find('[') != std::string::npos;
        auto kind = by_type.find(type.substr(0, type.find_first_of("[?")) + (is_list ? "[" : ""));
        if (random() % 20 == 0) kind = std::next(by_type.begin(), random() % by_type.size());
        const bool is_none = kind == by_type.end() || (type.ends_with('?') && random() % 2 == 0);
        operands.push_back(is_none ? none : kind->second[random() % kind->second.size()]);
      }
      try {
        graph.call(op, operands);
        ++accepted;
      } catch (const Error& error) {
        EXPECT_NE(error.kind(), Error::Kind::Internal) << error.what();
      }
    }
  }
  EXPECT_GT(accepted, 2000);
}

TEST(Ops, RefuseOperandsThatAreNotTheSchemas) {
  Graph graph;
  const Value x = graph.input(kF64, {2});
  EXPECT_REFUSES(
      "var.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) needs exactly 4 "
      "operands, but got 2",
      call("var.dim", {x, 0}));
  EXPECT_REFUSES("operand 2 is not of the type bool", call("var.dim", {x, 0, none, false}));
  EXPECT_REFUSES("operand 1 is not of the type int[1]?", call("var.dim", {x, 0.5, true, false}));
  EXPECT_REFUSES("needs exactly 2 operands, but got 4", call("sum", {x, 0, true, none}));
  EXPECT_REFUSES("operand 1 is not of the type Scalar?", call("clamp", {x, x, none}));
  EXPECT_REFUSES("needs exactly 5 operands, but got 2", graph.call("zeros", {2, kF64}));

  graph.output(call("var.dim", {x, 0, true, false}));
  Array pair({2});
  pair.values = {1, 3};
  expect_near(run(compile(graph), {pair})[0], Array({}, 2));
}

TEST(Graph, ReportsAMistakeAtOnceAndStaysUsable) {
  Graph graph;
  const Value x = graph.input(kF64, {2, 3});
  const Value y = graph.input(kF64, {4});
  EXPECT_REFUSES("add: cannot broadcast", x + y);
  EXPECT_REFUSES("belongs to another graph", x + Graph().input(kF64, {}));
  EXPECT_REFUSES("belongs to another graph", Graph().output(x));
  EXPECT_REFUSES("before it was assigned", exp(Value()));
  EXPECT_REFUSES("negative size", graph.input(kF64, {-1}));
  EXPECT_REFUSES("more than 2^48", graph.input(kF64, {1 << 30, 1 << 30, 1 << 30}));
  EXPECT_REFUSES("77 is not a dtype", cast(x, static_cast<DType>(77)));
  EXPECT_REFUSES("needs exactly 3 operands, but got 2", call("add.Tensor", {x, x}));
  EXPECT_REFUSES("gives 2 tensors", call("max.dim", {x, 0, false}));
  EXPECT_REFUSES("no operand is a Value", spotweld::maximum(1, 2));
  EXPECT_TRUE(refuses("dimension 2 is out of range", [&] { sum(x, {2}); }, Error::Kind::Index));
  EXPECT_TRUE(refuses("no op mode", [&] { call("mode", {x}); }, Error::Kind::Unsupported));
  EXPECT_TRUE(
      refuses("are add.Scalar, add.Tensor", [&] { call("add", {x}); }, Error::Kind::Unsupported));

  // This one has written to its running statistics by the time that it is refused.
  const Value total = sum(x);
  const Value means = graph.input(kF64, {3});
  const Value loss = sum(means);
  EXPECT_REFUSES("gives 3 tensors",
                 call("native_batch_norm", {x, none, none, means, means + 1, true, 0.5, 1e-5}));
  graph.output(total + y + sum(means * grad(loss, {means})[0]));
  expect_near(run(compile(graph), {Array({2, 3}, 1), Array({4}, 2), Array({3}, 10)})[0],
              Array({4}, 38));
}

TEST(Graph, CompilesWhatItHoldsAtTheTime) {
  Graph graph;
  const Value x = graph.input(kF64, {3});
  const Value y = x + 1;
  graph.output(y);
  const Executable first = compile(graph);
  assign(slice(y, 0, 1, 2), 7);
  graph.output(y);
  EXPECT_EQ(run(first, {Array({3}, 0)}).size(), 1);
  const Arrays both = run(compile(graph), {Array({3}, 0)});
  EXPECT_THAT(both[0].values, ElementsAre(1, 1, 1));
  EXPECT_THAT(both[1].values, ElementsAre(1, 7, 1));
}

TEST(Text, KeepsGradientsWritesAndProducts) {
  const Arrays inputs{noise({9, 8}), noise({7, 8})};
  const Graph graph = graph_of(inputs, [](const Values& x) {
    const Values gradients = grad(sum(tanh(linear(x[0], x[1]))), x);
    assign(x[1], 0);
    return gradients;
  });
  const std::string text = graph.to_text();
  const Executable loaded = compile(Graph::from_text(text));

  EXPECT_EQ(product_kernels(loaded), 3);
  Arrays given = inputs;
  Arrays y{Array({9, 8}), Array({7, 8})};
  loaded.run({given[0].tensor(), given[1].tensor()}, {y[0].tensor(), y[1].tensor()});
  const Arrays expected = run(compile(graph), inputs);
  expect_near(y[0], expected[0]);
  expect_near(y[1], expected[1]);
  expect_near(given[1], Array({7, 8}, 0));
}

TEST(Text, TakesSeedsAsAnInputAndSharedMemoryAsAVector) {
  const Graph random = graph_of(
      {Array({8})}, [](const Values& x) -> Values { return {dropout(dropout(x[0], 0.5), 0.5)}; });
  EXPECT_THAT(compile(Graph::from_text(random.to_text())).input_types(),
              ElementsAre(Type{kF64, {8}}, Type{DType::I64, {2}}));

  const Executable differences = compile(Graph::from_text(R"(spotweld graph 1
    arguments 1
    %0 = f64[2] input<0, strides=[1], offset=0>()
    %1 = f64[2] input<0, strides=[-1], offset=3>()
    %2 = f64[2] sub(%1, %0)
    write<0, strides=[2], offset=0>(%2)
    end)"));
  std::vector<double> memory{1, 2, 4, 8};
  differences.run({{memory, {4}}}, {});
  EXPECT_THAT(memory, ElementsAre(7, 2, 2, 8));
}

TEST(Text, NamesTheLineOfAMistake) {
  EXPECT_REFUSES("line 3", Graph::from_text("spotweld graph 1\narguments 1\n%0 = f33[2] iota()"));
  EXPECT_REFUSES("line 1", Graph::from_text(""));
}

}  // namespace
}  // namespace api_test
