// Products, convolutions and attention. The harness's inputs make each sum of products exact.
#include <gmock/gmock.h>

#include <limits>

#include "harness/harness.h"
#include "harness/other_machines.h"
#include "spotweld/cpu/target.h"
#include "spotweld/ir/printer.h"
#include "spotweld/ops/decompose.h"
#include "spotweld/ops/products.h"
#include "spotweld/ops/statistics.h"
#include "spotweld/passes/pipeline.h"

namespace spotweld::test {
namespace {

using ops::matmul;
using ops::matmul_transposed;

constexpr double kExact = 1e-15;
constexpr double kMasked = -std::numeric_limits<double>::infinity();
constexpr std::array kOtherFloats{DType::F64, DType::BF16, DType::F16};

/// Whether every processor gives the graph's contractions to this schedule, and gets them right.
testing::AssertionResult is_right_in(std::string_view schedule, const Graph& graph,
                                     double tolerance = kExact) {
  for (Target* target : targets()) {
    if (target->device() != kCpu) continue;
    Names names;
    for (PlannedKernel& planned : plan_kernels(graph, target->limits(), {}).kernels) {
      if (planned.flops > 0) names.push_back(target->schedule(planned.kernel)->schedule_name());
    }
    if (names.empty() || std::ranges::count(names, schedule) != std::ssize(names)) {
      return testing::AssertionFailure() << testing::PrintToString(names) << " with vectors of "
                                         << target->limits().tile_vector_bytes << " bytes, for\n"
                                         << to_text(graph);
    }
  }
  return matches_interpreter(graph, tolerance);
}

/// The next argument, in the dtype that it is computed in.
Value operand(Graph& g, DType dtype, const Dims& sizes, const Dims& strides = {}) {
  const Layout layout = strides.empty() ? Layout::contiguous(sizes) : Layout{sizes, strides};
  return cast(g.input(g.argument_count(), dtype, layout), is_half(dtype) ? kF32 : dtype);
}

Graph product(DType dtype, const Layout& a, const Layout& b, const Dims& strides = {}) {
  Graph g;
  const Value left = operand(g, dtype, a.sizes, a.strides);
  const Value y = matmul(left, operand(g, dtype, b.sizes, b.strides));
  g.output(y, strides.empty() ? contiguous_strides(y.sizes()) : strides);
  return g;
}

Layout by_rows(int64_t rows, int64_t columns) { return {{rows, columns}, {columns, 1}}; }
Layout by_columns(int64_t rows, int64_t columns) { return {{rows, columns}, {1, rows}}; }

TEST(Tiles, MultiplyMatricesInEveryLayout) {
  for (const auto left : {by_rows, by_columns}) {
    for (const auto right : {by_rows, by_columns}) {
      for (const auto result : {by_rows, by_columns}) {
        EXPECT_TRUE(is_right_in(
            "tiles", product(kF32, left(29, 19), right(19, 37), result(29, 37).strides)));
      }
    }
  }
}

TEST(Tiles, ReadAndWriteAroundGaps) {
  EXPECT_TRUE(is_right_in("tiles", product(kF32, {{27, 9}, {21, 2}}, {{9, 35}, {80, 2}}, {41, 1})));
  EXPECT_TRUE(is_right_in("tiles", product(kF32, {{27, 9}, {11, 1}}, {{9, 35}, {1, 13}}, {71, 2})));
  Graph g;
  const Value a = slice(g.input(kF32, {27, 9}), 1, 8, 9, -1);
  g.output(matmul(a, slice(g.input(kF32, {9, 35}), 1, 34, 35, -1)));
  EXPECT_TRUE(is_right_in("tiles", g));
}

TEST(Tiles, TakeEveryRemainderOfRowsAndColumns) {
  for (const auto& [rows, columns] :
       std::vector<std::pair<int64_t, int64_t>>{{5, 17}, {7, 64}, {13, 65}, {25, 127}, {517, 33}}) {
    EXPECT_TRUE(is_right_in("tiles", product(kF32, by_rows(rows, 7), by_rows(7, columns))));
  }
}

TEST(Tiles, TakeEveryFloat) {
  for (const DType dtype : kOtherFloats) {
    // Bfloats are multiplied in pairs where the processor can, and an odd depth leaves one over.
    EXPECT_TRUE(is_right_in("tiles", product(dtype, by_rows(29, 19), by_rows(19, 37))));
    EXPECT_TRUE(is_right_in("tiles", product(dtype, by_rows(29, 34), by_columns(34, 37))));
    EXPECT_TRUE(is_right_in("dot products", product(dtype, by_rows(3, 70), by_columns(70, 21))));
  }
}

TEST(Tiles, MultiplyStacks) {
  const auto stack = Layout::contiguous;
  EXPECT_TRUE(is_right_in("tiles", product(kF32, stack({3, 13, 9}), stack({3, 9, 21}))));
  EXPECT_TRUE(is_right_in("tiles", product(kF32, stack({2, 1, 13, 9}), stack({3, 9, 21}))));
  EXPECT_TRUE(is_right_in("tiles", product(kF32, {{3, 13, 9}, {9, 27, 1}}, by_rows(9, 21))));
}

TEST(Tiles, MultiplyOneRowOrOneColumn) {
  EXPECT_TRUE(is_right_in("tiles", product(kF32, by_rows(1, 67), by_rows(67, 131))));
  EXPECT_TRUE(is_right_in("dot products", product(kF32, by_rows(1, 67), by_columns(67, 131))));
  EXPECT_TRUE(is_right_in("dot products", product(kF32, by_rows(131, 67), {{67}, {1}})));
}

TEST(Tiles, AddLongSumsInBlocks) {
  for (const DType dtype : {kF32, DType::BF16}) {
    EXPECT_TRUE(is_right_in("tiles", product(dtype, by_rows(13, 1153), by_rows(1153, 17))));
    EXPECT_TRUE(
        is_right_in("dot products", product(dtype, by_rows(2, 20'011), by_columns(20'011, 5))));
  }
}

TEST(Tiles, RunAnEpilogueInTheSameKernel) {
  for (const DType dtype : {kF32, DType::BF16}) {
    Graph g;
    const Value x = operand(g, dtype, {29, 19});
    const Value y = matmul_transposed(x, operand(g, dtype, {37, 19}));
    const Value biased = y + operand(g, dtype, {37});
    const Value scaled = call(Fn::Max, biased, y.constant_like(0)) * operand(g, dtype, {29, 1});
    g.output(cast(scaled + operand(g, dtype, {29, 37}), dtype));
    EXPECT_EQ(schedules(g), Names{"tiles"});
    EXPECT_TRUE(is_right_in("tiles", g));
  }
}

TEST(Tiles, GateOneProductByAnotherInOneKernel) {
  Graph g;
  const Value x = g.input(kF32, {29, 19});
  const Value gate = matmul_transposed(x, g.input(kF32, {37, 19}));
  g.output(tanh(gate) * matmul_transposed(x, g.input(kF32, {37, 19})));
  EXPECT_EQ(schedules(g), Names{"tiles"});
  EXPECT_TRUE(is_right_in("tiles", g, 1e-6));
}

TEST(Tiles, MayOverwriteTheirOwnFactor) {
  Graph g;
  const Value x = g.input(kF32, {37, 37});
  g.write(0, by_rows(37, 37), x + matmul(x, x));
  EXPECT_TRUE(is_right_in("tiles", g));
}

TEST(Tiles, LeaveIntegersAndTinyMatricesToReductions) {
  for (const Graph& g : {product(DType::I32, by_rows(29, 19), by_rows(19, 37)),
                         product(kF32, by_rows(101, 3), by_rows(3, 3)),
                         product(kF32, by_rows(29, 0), by_rows(0, 37))}) {
    EXPECT_THAT(schedules(g), testing::ElementsAre(testing::Ne("tiles")));
    EXPECT_TRUE(matches_interpreter(g, kExact));
  }
}

struct Convolution {
  Dims image, weight;
  int stride = 1;
  int padding = 0;
  int dilation = 1;
  int groups = 1;
  bool is_transposed = false;

  /// With a bias and a ReLU.
  Graph graph(DType dtype = kF32, bool is_channels_last = false) const {
    const auto each = [](int number) { return Operand{Operand::List{{Scalar(number)}}}; };
    const Call call{"convolution",
                    {{Ref{0}},
                     {Ref{1}},
                     {Ref{2}},
                     each(stride),
                     each(padding),
                     each(dilation),
                     {Scalar(is_transposed)},
                     each(0),
                     {Scalar(groups)}}};
    Dims order = contiguous_strides(image);
    if (is_channels_last) order[1] = 0;
    const int64_t filters = is_transposed ? weight[1] * groups : weight[0];
    const std::array<ArgumentSpec, 3> arguments{
        TensorSpec{dtype, {image, dense_strides_like(image, order)}, 0},
        TensorSpec{dtype, Layout::contiguous(weight), 1},
        TensorSpec{dtype, Layout::contiguous({filters}), 2}};
    return decompose({3, {call, {"relu", {{Ref{3}}}}}, {{4}}}, arguments, {}).graph;
  }
};

TEST(Convolutions, TakeStridesPaddingDilationAndGroups) {
  const std::vector<Convolution> cases{
      {.image = {2, 5, 7, 9}, .weight = {19, 5, 3, 3}, .padding = 1},
      {.image = {1, 3, 15, 13}, .weight = {17, 3, 5, 3}, .stride = 2, .padding = 2},
      {.image = {1, 6, 9, 11}, .weight = {34, 3, 3, 2}, .dilation = 2, .groups = 2},
      {.image = {2, 21, 5, 7}, .weight = {19, 21, 1, 1}},
  };
  for (const Convolution& convolution : cases) {
    for (const bool is_channels_last : {false, true})
      EXPECT_TRUE(is_right_in("tiles", convolution.graph(kF32, is_channels_last)));
  }
}

TEST(Convolutions, TakeOneOrThreeDimensionsAndTransposes) {
  const std::vector<Convolution> cases{
      {.image = {2, 5, 41}, .weight = {19, 5, 4}, .stride = 3, .padding = 2},
      {.image = {1, 3, 4, 5, 6}, .weight = {17, 3, 2, 3, 3}, .padding = 1},
      {.image = {1, 7, 5, 6}, .weight = {7, 17, 3, 3}, .stride = 2, .is_transposed = true},
  };
  for (const Convolution& convolution : cases)
    EXPECT_TRUE(is_right_in("tiles", convolution.graph()));
}

const Convolution kDense{.image = {1, 6, 7, 9}, .weight = {19, 6, 3, 3}, .padding = 1};
const Convolution kDepthwise{
    .image = {2, 35, 7, 9}, .weight = {35, 1, 3, 3}, .padding = 1, .groups = 35};

TEST(Convolutions, RunDepthwiseWithAChannelInEachLane) {
  EXPECT_TRUE(is_right_in("depthwise tiles", kDepthwise.graph(kF32, true)));
  Convolution strided = kDepthwise;
  strided.stride = strided.dilation = 2;
  EXPECT_TRUE(is_right_in("depthwise tiles", strided.graph(kF32, true)));
  EXPECT_THAT(schedules(kDepthwise.graph()), testing::Contains(testing::EndsWith("tiles")));
  EXPECT_TRUE(matches_interpreter(kDepthwise.graph(), kExact));
}

TEST(Convolutions, TakeEveryFloat) {
  for (const DType dtype : kOtherFloats) {
    EXPECT_TRUE(is_right_in("tiles", kDense.graph(dtype, true)));
    EXPECT_TRUE(is_right_in("depthwise tiles", kDepthwise.graph(dtype, true)));
  }
}

struct Attention {
  enum class Mask : uint8_t { None, Causal, Bias, WholeRows };

  int64_t queries, keys;
  Mask mask = Mask::None;
  DType dtype = kF32;
  int64_t key_heads = 2;  ///< Or one, which the queries' two heads share.
  int64_t width = 11;
  int64_t value_width = 19;
  bool is_safe = true;

  Graph graph() const {
    Graph g;
    const Value q = operand(g, dtype, {2, queries, width}, {width, 2 * width, 1});
    Value scores = matmul_transposed(q, operand(g, dtype, {key_heads, keys, width})) * 0.25;
    if (mask == Mask::Causal) {
      const Value query = positions(g, scores.sizes(), 1);
      scores = select(positions(g, scores.sizes(), 2) <= query, scores, kMasked);
    } else if (mask == Mask::Bias) {
      scores = scores + operand(g, dtype, {queries, keys}) * 30;  // The maximum keeps moving.
    } else if (mask == Mask::WholeRows) {
      scores = select(g.input(DType::Bool, {queries, 1}), scores, kMasked);
      scores = select(g.input(DType::Bool, {keys}), scores, kMasked);
    }
    const Value weights = (is_safe ? ops::safe_softmax : ops::softmax)(scores, dim_set(2));
    g.output(matmul(weights, operand(g, dtype, {key_heads, keys, value_width})));
    return g;
  }
};

using Mask = Attention::Mask;

TEST(Attention, IsOneKernelThatStoresNoScores) {
  for (const Mask mask : {Mask::None, Mask::Causal, Mask::Bias}) {
    const Graph g = Attention{29, 37, mask}.graph();
    EXPECT_EQ(schedules(g), Names{"attention"});
    EXPECT_EQ(Executable(g, cpu_target()).temporary_bytes(), 0);
    EXPECT_TRUE(is_right_in("attention", g, 1e-5));
  }
}

TEST(Attention, GivesZerosOrNaNForARowThatIsAllMasked) {
  for (const bool is_safe : {true, false}) {
    const Attention attention{
        .queries = 29, .keys = 37, .mask = Mask::WholeRows, .is_safe = is_safe};
    EXPECT_TRUE(is_right_in("attention", attention.graph(), 1e-5));
  }
}

TEST(Attention, RescalesFromOneBlockOfKeysToTheNext) {
  EXPECT_TRUE(is_right_in("attention", Attention{17, 1100, Mask::Bias}.graph(), 1e-5));
}

TEST(Attention, SharesOutTheKeysOfFewQueries) {
  EXPECT_TRUE(is_right_in("tiles", Attention{5, 1100, Mask::Bias}.graph(), 1e-5));
}

TEST(Attention, TakesOneQueryMoreQueriesThanKeysAndSharedHeads) {
  for (const Attention& attention :
       {Attention{.queries = 1, .keys = 131, .width = 67}, Attention{53, 17, Mask::Causal},
        Attention{13, 37, Mask::Causal, kF32, 1}}) {
    EXPECT_TRUE(is_right_in("attention", attention.graph(), 1e-5));
  }
}

TEST(Attention, TakesEveryFloat) {
  // The weights are rounded to bfloats where those are multiplied in pairs, as in eager.
  for (const auto& [dtype, tolerance] :
       {std::pair{DType::F64, 1e-13}, {DType::BF16, 0x1p-8}, {DType::F16, 1e-5}}) {
    const Attention attention{29, 37, Mask::Causal, dtype, 2, 12};
    EXPECT_TRUE(is_right_in("attention", attention.graph(), tolerance));
  }
}

/// Graphs for every schedule, with work for several threads.
std::vector<std::pair<std::string, Graph>> large_graphs() {
  const Convolution dense{.image = {2, 38, 19, 21}, .weight = {67, 38, 3, 3}, .padding = 1};
  const Convolution depthwise{
      .image = {2, 99, 25, 27}, .weight = {99, 1, 7, 7}, .padding = 3, .groups = 99};
  return {{"tiles", product(kF32, by_rows(131, 701), by_columns(701, 75))},
          {"tiles", product(DType::BF16, by_rows(131, 701), by_rows(701, 75))},
          {"dot products", product(kF32, by_rows(1, 1002), by_columns(1002, 701))},
          {"tiles", dense.graph(kF32, true)},
          {"depthwise tiles", depthwise.graph(kF32, true)},
          {"attention", Attention{601, 601, Mask::Causal}.graph()}};
}

TEST(Tiles, GiveTheSameBitsOnAnyNumberOfThreads) {
  for (const auto& [schedule, graph] : large_graphs()) {
    EXPECT_THAT(schedules(graph), testing::Contains(schedule));
    EXPECT_TRUE(has_same_bits_on_any_threads(graph)) << schedule;
  }
}

TEST(Tiles, CompileForOtherMachines) {
  for (const auto& [schedule, graph] : large_graphs())
    EXPECT_TRUE(compiles_for_other_machines(graph)) << schedule;
  for (const DType dtype : {DType::F64, DType::F16})
    EXPECT_TRUE(compiles_for_other_machines(product(dtype, by_rows(29, 34), by_columns(34, 37))));
}

}  // namespace
}  // namespace spotweld::test
