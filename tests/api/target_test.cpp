// Targets that run some ops themselves, and sparse products.
#include "arrays.h"

namespace api_test {
namespace {

TEST(Target, RunsAnOpWholeWithItsOperandsAndItsWrites) {
  Graph graph;
  const Value x = graph.input(kF64, {2, 3});
  const Value means = graph.input(kF64, {2});
  const Value variances = graph.input(kF64, {2}) + 0;
  graph.output(1 + call("batch_norm", {transpose(x, 0, 1), none, none, means, variances, true, 0.25,
                                       1e-5, false}));
  const Target target = Target::cpu().keeping("batch_norm", [](const Call& offered) -> Kernel {
    EXPECT_EQ(offered.to_string(),
              "batch_norm(f64[3, 2], none, none, written f64[2], written f64[2], true, 0.25, "
              "1e-05, false) -> f64[3, 2]");
    EXPECT_THAT(offered.result_types(), ElementsAre(Type{kF64, {3, 2}}));
    EXPECT_TRUE(offered.is_tensor(0) && !offered.has(1) && !offered.is_tensor(6));
    EXPECT_REFUSES("no memory until its kernel runs", offered.tensor(0));
    EXPECT_REFUSES("operand 1 of batch_norm(", offered.type(1));
    EXPECT_REFUSES("is not a number", offered.number(99));
    EXPECT_REFUSES("has no result 1", offered.result(1));
    return [](const Call& call) {
      EXPECT_FALSE(call.tensor(0).is_writable());
      std::copy_n(call.tensor(0).data<const double>(), 6, call.result().data<double>());
      call.tensor(3).data<double>()[1] += call.number(6);
    };
  });
  const std::vector<double> input{1, 2, 3, 4, 5, 6};
  std::vector<double> running{10, 20};
  std::vector<double> y(6);
  compile(graph, target).run({{input, {2, 3}}, {running, {2}}, {input, {2}}}, {{y, {3, 2}}});
  EXPECT_THAT(y, ElementsAre(2, 5, 3, 6, 4, 7));
  EXPECT_THAT(running, ElementsAre(10, 20.25));
}

TEST(Target, AsksTheLatestOfferFirstAndFusesWhatAllDecline) {
  const Arrays inputs{Array({2}, 1), Array({3}, 1)};
  const Graph graph = graph_of(inputs, [](const Values& x) -> Values {
    return {cat({x[0], x[0]}, 0), cat({x[0], x[1]}, 0), cat({x[1], x[1]}, -1)};
  });
  const auto filling = [](int64_t most, double fill) -> Offer {
    return [=](const Call& offered) -> Kernel {
      if (offered.result_types()[0].sizes[0] > most) return nullptr;
      return [=](const Call& call) {
        EXPECT_EQ(call.tensors(0).size(), 2);
        EXPECT_THAT(call.integers(1), ElementsAre(0));
        std::fill_n(call.result().data<double>(), call.result().count(), fill);
      };
    };
  };
  const Target target = Target::cpu().keeping("cat", filling(5, 7)).keeping("cat", filling(4, 8));
  const Arrays y = run(compile(graph, target), inputs);
  expect_near(y[0], Array({4}, 8));
  expect_near(y[1], Array({5}, 7));
  expect_near(y[2], Array({6}, 1));
  EXPECT_REFUSES("cannot keep add.Tensor", (void)target.keeping("add.Tensor", filling(0, 0)));
  EXPECT_REFUSES("the offer is empty", (void)target.keeping("add", nullptr));
}

/// As a graph of its own, compiled while another is being planned.
Kernel nested_matmul(const Call& offered) {
  Graph graph;
  const Value left = graph.input(offered.type(0));
  graph.output(matmul(left, graph.input(offered.type(1))));
  return [program = compile(graph)](const Call& call) {
    program.run({call.tensor(0), call.tensor(1)}, {call.result()});
  };
}

TEST(Target, MayTakeOverProductsInGradientsToo) {
  const Arrays inputs{noise({2, 2, 4, 4}), noise({3, 2, 3, 3}), noise({5, 12})};
  const Graph graph = graph_of(inputs, [](const Values& x) {
    return grad(sum(sin(linear(reshape(conv2d(x[0], x[1]), {2, 12}), x[2]))), x);
  });
  const Executable own = compile(graph, Target::cpu().keeping("matmul", nested_matmul));
  EXPECT_EQ(product_kernels(own), 0);
  EXPECT_EQ(std::ranges::count(schedules_of(own), "whole"), 6);
  const Arrays y = run(own, inputs);
  const Arrays expected = run(compile(graph), inputs);
  for (size_t i = 0; i < y.size(); ++i) expect_near(y[i], expected[i]);
}

TEST(Target, GetsNoProductGeneratedForAnOpThatItKeeps) {
  const Arrays inputs{Array({8, 9}, 1), Array({9, 9}, 1)};
  const Graph graph = graph_of(inputs, [](const Values& x) -> Values {
    linear(x[1], x[1]);  // Nothing needs it.
    return {matmul(linear(x[0], x[1]), x[1])};
  });
  const Executable program = compile(graph, Target::cpu().keeping("linear", [](const Call&) {
    return [](const Call& call) { std::fill_n(call.result().data<double>(), 72, 10); };
  }));
  EXPECT_THAT(schedules_of(program), ElementsAre("whole", "tiles"));
  expect_near(run(program, inputs)[0], Array({8, 9}, 90));
}

TEST(Target, LetsAKernelsExceptionThroughBeforeAnyInputChanges) {
  Graph graph;
  const Value x = graph.input(kF64, {2});
  assign(x, x + 1);
  graph.output(gelu(x));
  const Executable program = compile(graph, Target::cpu().keeping("gelu", [](const Call& offered) {
    EXPECT_EQ(offered.text(1), "none");
    return [](const Call&) { throw std::domain_error("ours"); };
  }));
  Array input({2}, 1);
  Array output({2});
  EXPECT_THROW(program.run({input.tensor()}, {output.tensor()}), std::domain_error);
  expect_near(input, Array({2}, 1));
}

template <typename T>
std::vector<T> elements_of(const Tensor& x) {
  return {x.data<const T>(), x.data<const T>() + x.count()};
}

TEST(Sparse, MultipliesStridedOperandsAndOwnsTheResult) {
  const std::vector<int64_t> pairs{1, 2, 0, 1, 1, 2};
  const std::vector<int32_t> values{1, 2, 3};
  const sparse::Coo x({2, 3}, {pairs, {2, 3}, {1, 2}}, {values, {3}});
  const std::vector<double> row{0, 0.5, 10};

  sparse::Coo z = sparse::coalesce(x, Target::cpu(2));
  EXPECT_TRUE(z.is_coalesced());
  EXPECT_THAT(elements_of<int32_t>(z.values()), ElementsAre(2, 4));
  z = sparse::mul(sparse::mul(z, x), Tensor(row, {3}));
  EXPECT_EQ(z.sizes(), (Dims{2, 3}));
  EXPECT_THAT(elements_of<int64_t>(z.indices()), ElementsAre(0, 1, 1, 2));
  EXPECT_THAT(elements_of<double>(z.values()), ElementsAre(2, 160));
  EXPECT_EQ(sparse::mul(z, {{2, 3}, {pairs, {2, 0}}, {row, {0}}}).values().count(), 0);
}

TEST(Sparse, NamesWhatIsWrong) {
  const std::vector<int64_t> indices{2, 1};
  const std::vector<float> values{1, 2};
  const Tensor where(indices, {1, 2});
  const Tensor what(values, {2});
  EXPECT_REFUSES("must be i64[sparse dimensions, entries]", sparse::Coo({3}, what, what));
  EXPECT_REFUSES("must be i64[sparse dimensions, entries]", sparse::Coo({}, where, what));
  EXPECT_REFUSES("needs values f32[2, 4], but got f32[2]", sparse::Coo({3, 4}, where, what));
  EXPECT_REFUSES("negative size", sparse::Coo({-3}, where, what));
  EXPECT_REFUSES("entry 0", sparse::coalesce({{2}, where, what}));
  EXPECT_REFUSES("coalesced", sparse::coalesce({{3}, where, what, true}));
  EXPECT_REFUSES("shapes [3] and [4]", sparse::mul({{3}, where, what}, {{4}, where, what}));
}

}  // namespace
}  // namespace api_test
