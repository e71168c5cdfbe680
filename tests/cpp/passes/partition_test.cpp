#include "harness/harness.h"
#include "spotweld/cpu/target.h"
#include "spotweld/passes/simplify.h"

namespace spotweld::test {
namespace {

void expect_plan(const Graph& graph, int kernels, bool has_temporaries) {
  const Executable program(graph, cpu_target());
  EXPECT_EQ(program.kernel_count(), kernels);
  EXPECT_EQ(program.temporary_bytes() > 0, has_temporaries);
  EXPECT_TRUE(matches_interpreter(graph, cpu_target()));
}

TEST(Simplify, DropsOnlyWhatChangesNoBit) {
  Graph g;
  const Value x = g.input(kF32, {4, 5});
  exp(x);
  g.output(permute(permute(cast(cast(x * 1, DType::F64), kF32), {1, 0}), {1, 0}));
  EXPECT_EQ(simplify(g).size(), 1);

  g.output(x + 0.0);
  g.output(cast(cast(x, DType::BF16), kF32));
  EXPECT_EQ(simplify(g).size(), 5);
}

TEST(Simplify, LeavesNoEmptyLoop) {
  Graph g;
  const Value nothing = exp(g.input(kF32, {6, 0}));
  g.output(nothing);
  g.output(reduce(Fn::Mul, nothing, dim_set(1)));
  expect_plan(g, 1, false);
}

TEST(Partition, RecomputesACheapValueAtTwoShapes) {
  Graph g;
  const Value a = g.input(kF32, {8, 6, 8}) + 12;
  g.output((a + g.input(kF32, {4, 8, 6, 8})) + (a + g.input(kF32, {4, 1, 6, 8})));
  expect_plan(g, 1, false);
}

TEST(Partition, StoresACostlyValueThatIsReadManyTimes) {
  Graph g;
  const Value costly = tanh(exp(g.input(kF32, {9000})));
  g.output(slice(costly, 0, 0, 8990) + slice(costly, 0, 5, 8990) + slice(costly, 0, 10, 8990));
  expect_plan(g, 2, true);
}

TEST(Partition, DoesNotJoinResultsThatShareOnlyAScalar) {
  Graph g;
  const Value t = g.input(kF32, {});
  g.output(g.input(kF32, {8}) + t);
  g.output(g.input(kF32, {8}) + t);
  expect_plan(g, 2, false);
}

TEST(Partition, StagesReductionsOverDifferentAxes) {
  Graph g;
  g.output(normalize(softmax(g.input(kF32, {30, 40}), dim_set(0)), dim_set(1)));
  const Executable program(g, cpu_target());
  EXPECT_EQ(program.kernel_count(), 2);
  EXPECT_LT(program.temporary_bytes(), 30 * 40);
  EXPECT_TRUE(matches_interpreter(g));
}

TEST(Partition, WritesThePiecesOfAConcatWhereTheyBelong) {
  Graph g;
  const Value x = g.input(kF32, {50, 1});
  g.output(concat({x + 1, x * 2, exp(x)}, 1));
  expect_plan(g, 1, false);
}

TEST(Partition, WritesThinBordersInTheSameSweep) {
  Graph g;
  const Value x = g.input(kF32, {9, 40});
  g.output(concat({slice(x, 1, 2, 2, -1), x, slice(x, 1, 38, 2, -1)}, 1));
  expect_plan(g, 1, false);
}

TEST(Partition, StoresASmallReshapedOperandRatherThanSplitItsUser) {
  Graph g;
  const Value per_group = broadcast(g.input(kF32, {8, 1}), {8, 5});
  g.output(g.input(kF32, {1000, 40}) * reshape(per_group, {40}));
  expect_plan(g, 2, true);
}

TEST(Partition, BoundsTheKernelsOfALongChain) {
  Graph g;
  Value x = g.input(DType::I32, {40});
  for (int step = 0; step < 2500; ++step) x = (x + 3) ^ (x >> 1);
  g.output(x);
  EXPECT_GT(schedules(g).size(), 5);
  EXPECT_TRUE(matches_interpreter(g, cpu_target()));
}

TEST(Partition, DoesNotCopyAStencilExponentially) {
  Graph g;
  Value x = g.input(DType::I32, {64, 64});
  for (size_t step = 0; step < 30; ++step)
    x = x + slice(pad(x, step % 2, 1, 0, 0), step % 2, 0, 64);
  g.output(x);
  EXPECT_LE(schedules(g).size(), 30);
  EXPECT_TRUE(matches_interpreter(g, cpu_target()));
}

TEST(Partition, PlansAChainOfUnalignedReshapes) {
  Graph g;
  Value x = g.input(DType::I32, {210});
  for (int step = 0; step < 40; ++step) {
    x = permute(reshape(permute(reshape(x, {35, 6}), {1, 0}) + 1, {14, 15}), {1, 0}) * 3;
  }
  g.output(x);
  EXPECT_TRUE(matches_interpreter(g, cpu_target()));
}

TEST(Temporaries, AlternateWithTheOutput) {
  Graph g;
  Value x = g.input(kF32, {64, 64});
  for (size_t step = 0; step < 16; ++step) x = softmax(x * 9, dim_set(step % 2));
  g.output(x);
  const Executable program(g, cpu_target());
  EXPECT_GT(program.kernel_count(), 8);
  EXPECT_LT(program.temporary_bytes(), 2 * x.count() * byte_size(kF32));
  EXPECT_TRUE(matches_interpreter(g, cpu_target(), 1e-3));
}

TEST(InPlace, OverwritesWhatOnlyItsOwnRowReads) {
  Graph g;
  const Value x = g.input(kF32, {9, 70});
  g.write(0, Layout::contiguous(x.sizes()), softmax(x, dim_set(1)));
  g.output(x * sum(x, dim_set(1)));
  expect_plan(g, 1, false);
}

TEST(InPlace, GoesThroughATemporaryToOverwriteWithItsOwnTranspose) {
  Graph g;
  const Value x = g.input(kF32, {33, 33});
  g.write(0, Layout::contiguous(x.sizes()), permute(x, {1, 0}) + 1);
  expect_plan(g, 2, true);
}

TEST(InPlace, SeesThatInterleavedViewsLieApart) {
  for (const int64_t offset : {1, 2}) {
    Graph g;
    for (const Layout& part : {Layout{{9, 20}, {50, 2}, 0}, Layout{{9, 20}, {50, 2}, offset}}) {
      g.write(0, part, g.input(0, kF32, part) + part.offset);
    }
    EXPECT_EQ(Executable(g, cpu_target()).temporary_bytes() == 0, offset == 1);
    EXPECT_TRUE(matches_interpreter(g, cpu_target()));
  }
}

TEST(Partition, MayNeedAReductionInsideItsOwnPass) {
  // It is computed again only where that adds little to the kernel's other work.
  for (const bool has_other_work : {true, false}) {
    Graph g;
    const Value x = g.input(DType::F64, {2, 4, 4});
    const Value columns = sum(x, dim_set(1));
    const Value rows = sum(x * columns, dim_set(2));
    const Value total = sum(x * rows, dim_set(3) - 1);
    g.output(has_other_work ? total + sum(g.input(DType::F64, {1024}), dim_set(0)) : total);
    g.output(x + (columns + sum(x * rows, dim_set(1))));
    EXPECT_EQ(Executable(g, cpu_target()).kernel_count(), has_other_work ? 1 : 4);
    EXPECT_TRUE(matches_interpreter(g));
  }
}

TEST(InPlace, WritesNothingIfACheckFails) {
  Graph g;
  const Value x = g.input(DType::I32, {500});
  g.write(0, Layout::contiguous({500}), 100 / check(x, ne(x, 0), ErrorKind::Runtime, "divisor "));
  expect_plan(g, 2, false);
}

}  // namespace
}  // namespace spotweld::test
