// Each schedule, at odd sizes that reach the vector tails and the short last blocks.
#include <array>

#include "harness/harness.h"
#include "spotweld/cpu/target.h"

namespace spotweld::test {
namespace {

TEST(Pointwise, FusesBroadcastsAndSlices) {
  Graph g;
  const Value x = g.input(kF32, {5, 33, 203});
  const Value shifted = x + g.input(kF32, {33, 1});
  g.output(tanh(slice(shifted, 2, 0, 101)) * slice(shifted, 2, 202, 101, -2));
  EXPECT_EQ(schedules(g), Names{"pointwise"});
  EXPECT_TRUE(matches_interpreter(g));
}

TEST(Pointwise, SharesOneLongRowBetweenThreads) {
  Graph g;
  g.output(exp(g.input(kF32, {100'003})));
  EXPECT_EQ(schedules(g), Names{"pointwise"});
  EXPECT_TRUE(matches_interpreter(g));
}

TEST(Pointwise, VectorisesAcrossPixelsWhenChannelsAreFew) {
  Graph g;
  const Value image = g.input(DType::U8, {1001, 3});
  g.output(cast(image, kF32) * g.input(kF32, {3}));
  EXPECT_EQ(schedules(g), Names{"pointwise"});
  EXPECT_TRUE(matches_interpreter(g));
}

TEST(Pointwise, ComputesWhatAPixelsChannelsShareInTheSameKernel) {
  Graph g;
  const Value pixels = cast(g.input(DType::U8, {20'001, 4}), kF32);
  const Value alpha = tanh(slice(pixels, 1, 3, 1) / 255);
  g.output(cast(slice(pixels, 1, 0, 3) * floor(alpha * 2), DType::U8));
  EXPECT_EQ(schedules(g), Names{"pointwise"});
  EXPECT_TRUE(matches_interpreter(g));
}

TEST(Pointwise, TakesJoinedHalvesWithoutMasks) {
  for (const int64_t half : {16, 48, 64, 21}) {
    Graph g;
    const Value x = g.input(kF32, {37, 2 * half});
    g.output(x + concat({-slice(x, 1, half, half), slice(x, 1, 0, half)}, 1));
    const std::string ir = Executable(g, cpu_target()).report().at(0).ir;
    EXPECT_EQ(ir.find(" if ") == std::string::npos, half != 21) << ir;
    EXPECT_TRUE(matches_interpreter(g));
  }
}

TEST(Pointwise, KeepsCostlyBroadcastOperandsInATable) {
  Graph g;
  const Value x = g.input(kF32, {300, 77});
  g.output(x * exp(slice(g.input(kF32, {77 * 9}), 0, 0, 77, 9)));
  EXPECT_EQ(schedules(g), Names{"pointwise"});
  EXPECT_TRUE(matches_interpreter(g));
}

TEST(Bfloats, KeepTheirPlacesThroughEverySchedule) {
  for (const int kind : {0, 1, 2, 3, 4}) {
    Graph g;
    const Value x = cast(g.input(DType::BF16, {41, 523}), kF32);
    const Value table = floor(exp(cast(g.input(DType::BF16, {523}), kF32)));
    const Value y = x * table;
    const Value column = cast(positions(g, x.sizes(), 1), kF32);
    const std::array results{y, y - reduce(Fn::Max, y, dim_set(1)), y - sum(y, dim_set(0)),
                             y + column, sum(y * column, dim_set(1))};
    g.output(cast(results.at(static_cast<size_t>(kind)), DType::BF16));
    EXPECT_TRUE(matches_interpreter(g)) << kind;
  }
}

TEST(Transpose, TurnsTilesOfEveryElementSize) {
  for (const DType dtype : {DType::U8, DType::BF16, kF32, DType::F64}) {
    Graph g;
    g.output(permute(g.input(dtype, {2, 261, 139}), {0, 2, 1}));
    EXPECT_EQ(schedules(g), Names{"transpose"});
    EXPECT_TRUE(matches_interpreter(g));
  }
}

TEST(InnerReduction, ComputesSiblingsInOnePass) {
  Graph g;
  const Value x = g.input(kF32, {37, 1003});
  const Value y = g.input(kF32, {37, 1003});
  g.output(sum(x * y, dim_set(1)));
  g.output(reduce(Fn::Max, x, dim_set(1)));
  EXPECT_EQ(schedules(g), Names{"inner reduction"});
  EXPECT_EQ(schedules(g, {.fuse_siblings = false}).size(), 2);
  EXPECT_TRUE(matches_interpreter(g));
}

TEST(InnerReduction, CutsOneLongRowIntoChunks) {
  Graph g;
  const Value scaled = g.input(kF32, {300'007}) * 0.3;
  g.output(scaled);
  g.output(sum(abs(scaled), dim_set(0)));
  EXPECT_EQ(schedules(g), (Names{"inner reduction", "inner reduction"}));
  EXPECT_TRUE(matches_interpreter(g, 2e-7));
}

TEST(InnerReduction, NestsReductionsOverDifferentAxes) {
  Graph g;
  const Value gap = g.input(kF32, {70, 1, 13}) - g.input(kF32, {67, 13});
  g.output(reduce(Fn::Min, sum(gap * gap, dim_set(2)), dim_set(1)));
  EXPECT_EQ(schedules(g).size(), 1);
  EXPECT_TRUE(matches_interpreter(g));
}

TEST(NarrowRows, GivesEachLaneARow) {
  const auto wide = make_cpu_target(cpu::host_machine().widened(64));
  for (const auto& [dtype, length] :
       {std::pair{kF32, 5}, {kF32, 16}, {DType::BF16, 11}, {DType::U8, 7}, {DType::F64, 6}}) {
    Graph g;
    const DType computed = dtype == DType::F64 ? dtype : kF32;
    const Value x = cast(g.input(dtype, {16'411, length}), computed) * g.input(computed, {length});
    const Value largest = reduce(Fn::Max, x, dim_set(1));
    g.output(cast(abs(x - largest), dtype == DType::U8 ? DType::I16 : dtype));
    g.output(sum(x, dim_set(1)) + largest);
    EXPECT_EQ(Executable(g, *wide).report().at(0).schedule, "narrow rows");
    EXPECT_TRUE(matches_interpreter(g, *wide));
  }
}

TEST(OuterReduction, WalksDownShortColumns) {
  Graph g;
  g.output(sum(g.input(kF32, {3, 50, 131}) + 1, dim_set(1)));
  EXPECT_EQ(schedules(g), Names{"outer reduction"});
  EXPECT_TRUE(matches_interpreter(g));
}

TEST(OuterReduction, SweepsTallColumnsInBands) {
  Graph g;
  const Value x = g.input(kF32, {1101, 259});
  g.output(sum(x * 0.3, dim_set(0)));
  g.output(reduce(Fn::Min, x, dim_set(0)));
  EXPECT_EQ(schedules(g).size(), 2);
  EXPECT_EQ(schedules(g)[0], "outer reduction");
  EXPECT_TRUE(matches_interpreter(g));
}

TEST(Persistent, RunsSoftmaxAlongAnyAxisAsOneKernel) {
  for (size_t dim = 0; dim < 3; ++dim) {
    Graph g;
    g.output(softmax(g.input(kF32, {19, 21, 83}) * 3, dim_set(dim)));
    EXPECT_EQ(schedules(g), Names{"persistent"});
    EXPECT_TRUE(matches_interpreter(g));
  }
}

TEST(Persistent, StoresStatisticsBesideTheResult) {
  Graph g;
  const Value x = g.input(kF32, {9, 77}) + g.input(kF32, {9, 77});
  g.output(reshape(mean(x, dim_set(1)), {9}));
  g.output(normalize(x, dim_set(1)) * g.input(kF32, {77}));
  g.output(x);
  EXPECT_EQ(schedules(g), Names{"persistent"});
  EXPECT_TRUE(matches_interpreter(g));
}

TEST(Persistent, SeesThroughTheReshapesOfGroupNorm) {
  Graph g;
  const Value x = g.input(kF32, {2, 15, 7, 9}) + g.input(kF32, {15, 1, 1});
  const Value grouped = normalize(reshape(x, {2, 3, 5 * 7 * 9}), dim_set(2));
  g.output(reshape(grouped, x.sizes()) * g.input(kF32, {15, 1, 1}));
  EXPECT_EQ(schedules(g), Names{"persistent"});
  EXPECT_TRUE(matches_interpreter(g));
}

TEST(Persistent, GivesWayToChunksWhenColumnsAreTall) {
  Graph g;
  g.output(normalize(g.input(kF32, {3001, 35}), dim_set(0)));
  EXPECT_GT(schedules(g).size(), 1);
  EXPECT_TRUE(matches_interpreter(g));
}

}  // namespace
}  // namespace spotweld::test
