#include <algorithm>

#include "harness/harness.h"
#include "spotweld/cpu/target.h"

namespace spotweld::test {
namespace {

/// Adds each row of `values` to the row of a table of `count` that `rows` names.
Value add_rows(Value values, Value rows, int64_t count) {
  return scatter_add(values, {rows, positions(values.graph(), values.sizes(), 1)},
                     {count, values.size(1)});
}

void expect_plan(const Graph& graph, const Names& names, bool has_temporaries) {
  EXPECT_EQ(schedules(graph), names);
  EXPECT_EQ(Executable(graph, cpu_target()).temporary_bytes() > 0, has_temporaries);
  EXPECT_TRUE(matches_interpreter(graph));
}

TEST(Scatter, ComputesItsValuesAndPositionsInItsOwnKernel) {
  Graph g;
  // Inexact values and enough work for several tasks, so that any change of order would show.
  const Value values = exp(g.input(kF32, {300, 333}));
  g.output(add_rows(values, g.input(DType::I64, {300, 1}) + 3, 9));
  expect_plan(g, {"pointwise", "scatter"}, false);
}

TEST(Scatter, AddsRowsShorterThanAVector) {
  for (const int64_t channels : {5, 8, 12}) {
    Graph g;
    g.output(add_rows(g.input(kF32, {70, channels}), g.input(DType::I64, {70, 1}) + 3, 9));
    expect_plan(g, {"pointwise", "scatter"}, false);
  }
}

TEST(Scatter, AddsLanesThatMeetOneAfterAnother) {
  Graph g;
  g.output(scatter_add(g.input(kF32, {1001}), {g.input(DType::I64, {1001})}, {3}));
  expect_plan(g, {"pointwise", "scatter"}, false);
}

TEST(Scatter, SumsSeveralInOneKernelOverOneBuffer) {
  Graph g;
  const Value x = g.input(kF32, {40, 21});
  const Value rows = g.input(DType::I64, {40, 1});
  const Value pair = add_rows(x * 2, rows + 1, 7) + add_rows(x * 3, rows + 2, 7);
  g.output((add_rows(x, rows, 7) + g.input(kF32, {7, 21}) * 5) + pair);
  expect_plan(g, {"pointwise", "scatter"}, false);
}

TEST(Scatter, KeepsApartScattersThatOwnDifferentRows) {
  Graph g;
  const Dims sizes{260, 260};
  const Value x = exp(g.input(kF32, sizes));
  const Value where = g.input(DType::I64, sizes);
  g.output(scatter_add(x, {where, positions(g, sizes, 1)}, sizes) +
           scatter_add(x, {positions(g, sizes, 0), where}, sizes));
  EXPECT_EQ(std::ranges::count(schedules(g), "scatter"), 2);
  EXPECT_TRUE(matches_interpreter(g, cpu_target()));
}

TEST(Scatter, RunsOverlappingWindowsInOrder) {
  Graph g;
  const Value where = view(g.iota(100), {60, 41}, {{0}, {{1, 1}}});
  g.output(scatter_add(g.input(kF32, {60, 41}), {where}, {100}));
  expect_plan(g, {"pointwise", "scatter"}, false);
}

TEST(Scatter, AddsToAnArgumentWithoutCopyingIt) {
  Graph g;
  const Value table = g.input(kF32, {50, 19});
  g.write(0, Layout::contiguous(table.sizes()),
          table + add_rows(g.input(kF32, {6, 19}), g.input(DType::I64, {6, 1}), 50));
  expect_plan(g, {"scatter"}, false);
}

TEST(Scatter, AddsToAnArgumentThatItReadsThroughATemporary) {
  Graph g;
  const Value table = g.input(kF32, {50, 19});
  g.write(0, Layout::contiguous(table.sizes()),
          table + add_rows(table, g.input(DType::I64, {50, 1}), 50));
  expect_plan(g, {"pointwise", "scatter"}, true);
}

TEST(Scatter, AddsNothingToAnArgumentIfACheckFails) {
  Graph g;
  const Value table = g.input(kF32, {50, 19});
  const Value rows = g.input(DType::I64, {60, 1});
  g.write(0, Layout::contiguous(table.sizes()),
          table + add_rows(g.input(kF32, {60, 19}),
                           check(rows, rows >= 0, ErrorKind::Index, "bad row "), 50));
  expect_plan(g, {"pointwise", "scatter"}, false);
}

TEST(Scatter, OfNothingIsZeros) {
  Graph g;
  g.output(add_rows(g.input(kF32, {0, 5}), g.input(DType::I64, {0, 1}), 4));
  expect_plan(g, {"pointwise"}, false);
}

}  // namespace
}  // namespace spotweld::test
