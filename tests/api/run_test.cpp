// Running: memory, sizes, seeds and threads.
#include <array>
#include <atomic>
#include <thread>

#include "arrays.h"

namespace api_test {
namespace {

Executable doubling() {
  Graph graph;
  graph.output(2 * graph.input(kF64, {varying(2), 3}));
  return compile(graph);
}

TEST(Memory, MayHaveAnyStridesAndKeepsItsGaps) {
  const std::vector<double> x{1, 2, 3, 4, 5, 6};
  std::vector<double> y(10, -1);
  const Tensor transposed(x, {2, 3}, {1, 2});
  const Tensor padded(y, {2, 3}, {5, 1});
  doubling().run({transposed}, {padded});
  EXPECT_THAT(y, ElementsAre(2, 6, 10, -1, -1, 4, 8, 12, -1, -1));

  doubling().run({{x, {2, 3}, {0, 1}}}, {{y, {2, 3}, {1, 2}}});
  EXPECT_THAT(y, ElementsAre(2, 2, 4, 4, 6, 6, 8, 12, -1, -1));
}

TEST(Memory, MayInterleaveButNotOverlapWhereItIsWritten) {
  const Executable program = doubling();
  std::vector<double> x{1, 2, 3, 0, 0, 0, 4, 5, 6, 0, 0, 0};
  program.run({{&x[0], {2, 3}, {6, 1}}}, {{&x[3], {2, 3}, {6, 1}}});
  const std::vector<double> after = x;
  EXPECT_THAT(after, ElementsAre(1, 2, 3, 2, 4, 6, 4, 5, 6, 8, 10, 12));

  EXPECT_REFUSES("input 0 (f64[2, 3]) overlaps output 0",
                 program.run({{x, {2, 3}}}, {{x, {2, 3}}}));
  EXPECT_REFUSES("overlaps input 0", program.run({{&x[5], {2, 3}}}, {{x, {2, 3}}}));
  EXPECT_REFUSES("elements may overlap", program.run({{after, {2, 3}}}, {{x, {2, 3}, {2, 1}}}));
  EXPECT_REFUSES("output 0 (f64[2, 3]) is written, but its memory is const",
                 program.run({{x, {2, 3}}}, {{after, {2, 3}}}));
  EXPECT_EQ(x, after);
}

TEST(Memory, IsCheckedWhenItIsDescribed) {
  std::vector<double> x(6);
  const double* null = nullptr;
  EXPECT_REFUSES("f64[2] is null", Tensor(null, {2}));
  EXPECT_REFUSES("not aligned to 8", Tensor(kF64, reinterpret_cast<char*>(x.data()) + 1, {2}));
  EXPECT_REFUSES("spans 7 elements, but its memory has 6", Tensor(x, {2, 3}, {4, 1}));
  const std::span<double> all(x);
  EXPECT_TRUE(Tensor(all, {6}).is_writable());
  EXPECT_REFUSES("its memory has 5", Tensor(all.subspan(1), {6}));
  EXPECT_REFUSES("one for each dimension", Tensor(x, {2, 3}, {1}));
  EXPECT_REFUSES("one is negative", Tensor(x, {2}, {-1}));
  EXPECT_REFUSES("negative size", Tensor(x, {-2}));
  EXPECT_REFUSES("beyond 2^48", Tensor(x.data(), {3}, {INT64_MAX}));
  EXPECT_REFUSES("cannot read f64[6] as f32", Tensor(x, {6}).data<float>());
  EXPECT_REFUSES("is const", Tensor(std::as_const(x), {6}).data<double>());
  doubling().run({{null, {0, 3}}}, {{null, {0, 3}}});
}

TEST(Run, RefusesTensorsThatDoNotSuitTheGraph) {
  const Executable program = doubling();
  std::vector<double> x(12);
  std::vector<double> y(12);
  std::vector<float> floats(6);
  const Tensor good(x, {2, 3});
  EXPECT_REFUSES("has 1 inputs, but got 0", program.run({}, {good}));
  EXPECT_REFUSES("has 1 inputs, but got 2", program.run({good, {y, {2, 3}}}, {}));
  EXPECT_REFUSES("has 1 outputs, but got 0", program.run({good}, {}));
  EXPECT_REFUSES("input 0 must be f64[any, 3], but is f32[2, 3]",
                 program.run({{floats, {2, 3}}}, {good}));
  EXPECT_REFUSES("but is f64[3, 4]", program.run({{y, {3, 4}}}, {good}));
  EXPECT_REFUSES("but is f64[6]", program.run({{y, {6}}}, {good}));
  EXPECT_REFUSES("output 0 must be f64[4, 3] for these inputs, but is f64[2, 3]",
                 program.run({{y, {4, 3}}}, {good}));
  EXPECT_REFUSES("but is f32[2, 3]", program.run({good}, {{floats, {2, 3}}}));
}

TEST(Run, ChecksTheOpsAgainForNewSizes) {
  Graph graph;
  const Value x = graph.input(kF64, {varying(4)});
  const Value y = x + graph.input(kF64, {varying(4)});
  graph.output(graph.call("split.Tensor", {y, 2, 0})[1]);
  const Executable program = compile(graph);
  EXPECT_THAT(run(program, {Array({3}, 1), Array({1}, 2)})[0].values, ElementsAre(3));
  EXPECT_REFUSES("add: cannot broadcast", run(program, {noise({4}), noise({3})}));
  EXPECT_REFUSES("split: gives 3 tensors", run(program, {noise({6}), noise({6})}));
}

TEST(Run, ReusesMachineCodeForNewSizesAndPlansForOldOnes) {
  Graph graph;
  graph.output(softmax(graph.input(kF64, {varying(64), varying(100)}), 1));
  const Executable program = compile(graph);
  auto before = stats();
  for (const int64_t rows : {64, 70, 99, 70}) {
    const Dims sizes{rows, rows + 36};
    expect_near(run(program, {Array(sizes, 3)})[0], Array(sizes, 1.0 / sizes[1]));
  }
  auto after = stats();
  EXPECT_EQ(after["compiled"] + after["loaded"], before["compiled"] + before["loaded"]);
  EXPECT_EQ(after["planned"] - before["planned"], 2);
  EXPECT_EQ(after["launched"] - before["launched"], 4);
}

TEST(Run, WritesToInputsOnlyIfItSucceeds) {
  Graph graph;
  const Value table = graph.input(kF64, {3});
  const Value picked = call("index_select", {table, 0, graph.input(DType::I64, {})});
  assign(table, table + picked);
  const Executable program = compile(graph);

  std::vector<double> x{1, -1, 2, -1, 3};
  int64_t index = 2;
  const auto step = [&](const Tensor& tensor) { program.run({tensor, {&index, {}}}, {}); };
  step({x, {3}, {2}});
  index = 3;
  EXPECT_TRUE(refuses("index_select: index 3", [&] { step({x, {3}, {2}}); }, Error::Kind::Index));
  EXPECT_REFUSES("input 0 (f64[3]) is written", step({std::as_const(x), {3}}));
  EXPECT_REFUSES("input 0 is written, but its elements may overlap", step({x, {3}, {0}}));
  EXPECT_THAT(x, ElementsAre(4, -1, 5, -1, 6));
}

TEST(Run, DrawsTheSameNumbersForTheSameSeed) {
  const Arrays ones{Array({4096}, 1)};
  const Executable program = compile(graph_of(ones, [](const Values& x) -> Values {
    const Value y = dropout(x[0], 0.75);
    return {y, dropout(x[0], 0.75), grad(sum(y), x)[0]};
  }));
  const Arrays y = run(program, ones, 1);
  EXPECT_NEAR(std::ranges::count(y[0].values, 4), 1024, 150);
  EXPECT_EQ(y[0].values, run(program, ones, 1)[0].values);
  EXPECT_EQ(y[0].values, y[2].values);
  EXPECT_NE(y[0].values, y[1].values);
  EXPECT_NE(y[1].values, run(program, ones, 2)[0].values);
  EXPECT_NE(run(program, ones)[0].values, run(program, ones)[0].values);
}

TEST(Threads, MayBeTheCallersAndNeverChangeAResult) {
  const Arrays inputs{noise({300000})};
  const Graph graph = graph_of(inputs, [](const Values& x) -> Values { return {sum(exp(x[0]))}; });
  std::atomic<int> tasks = 0;
  const Target lent = Target::cpu(3, [&](int count, const std::function<void(int)>& task) {
    std::vector<std::jthread> threads;
    for (int i = 0; i < count; ++i) threads.emplace_back(task, i);
    tasks += count;
  });
  const Array expected = run(compile(graph, Target::cpu(1)), inputs)[0];
  expect_near(run(compile(graph, Target::cpu(7)), inputs)[0], expected, 0);
  expect_near(run(compile(graph, lent), inputs)[0], expected, 0);
  EXPECT_GT(tasks, 1);
  EXPECT_REFUSES("but got 0", Target::cpu(0));
  EXPECT_REFUSES("is empty", Target::cpu(2, nullptr));
}

TEST(Threads, BuildCompileAndRunAtOnce) {
  Graph graph;
  const Value x = graph.input(kF64, {varying(8), 64});
  graph.output(sum(matmul(transpose(x, 0, 1), x + 1), {0}));
  const Executable program = compile(graph);
  std::vector<std::jthread> threads;
  for (int id = 1; id <= 6; ++id) {
    threads.emplace_back([&, id] {
      for (int64_t rows = 1; rows < 400; rows += 33) {
        EXPECT_EQ(exp(x).type(), (Type{kF64, {8, 64}}));
        const Array y = run(rows == 34 ? compile(graph) : program, {Array({rows, 64}, id)})[0];
        expect_near(y, Array({64}, 64.0 * rows * id * (id + 1)), 0);
      }
    });
  }
}

}  // namespace
}  // namespace api_test
