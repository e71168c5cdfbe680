#include "spotweld/frontend/segments.h"

#include <gmock/gmock.h>

#include <string>

namespace spotweld {
namespace {

using enum NodeKind;

constexpr int64_t kLarge = 1000;

NodeFacts input() { return {Input}; }
NodeFacts foreign(const std::vector<int>& inputs) { return {Fallback, inputs, {}, {}, kLarge}; }
NodeFacts barrier(const std::vector<int>& inputs) { return {Barrier, inputs}; }
NodeFacts view(int base) { return {View, {base}, {base}}; }
NodeFacts overwrite(int target) { return {Compute, {target}, {target}, {target}, 0, 1}; }
NodeFacts compute(const std::vector<int>& inputs, int64_t bytes = kLarge) {
  return {Compute, inputs, {}, {}, bytes, 1};
}

/// The order of the nodes, with regions in braces.
std::string order_of(const std::vector<NodeFacts>& nodes, bool single_ops = true) {
  std::string text;
  for (const Segment& step : form_segments(nodes, single_ops)) {
    if (step.fused) text += '{';
    for (const int node : step.nodes) text += std::to_string(node);
    if (step.fused) text += '}';
  }
  return text;
}

TEST(Regions, DefersWorkPastFallbacks) {
  EXPECT_EQ(
      order_of({input(), foreign({0}), compute({1}), foreign({0}), compute({2, 3}), barrier({4})}),
      "013{24}5");
}

TEST(Regions, KeepsRandomDrawsInOrder) {
  const auto drawing = [](NodeFacts facts) {
    facts.draws = true;
    return facts;
  };
  EXPECT_EQ(order_of({input(), drawing(compute({0})), foreign({0}), drawing(foreign({0})),
                      barrier({1, 2, 3})}),
            "02{1}34");
  EXPECT_EQ(order_of({input(), drawing(compute({0})), drawing(compute({0})), foreign({2}),
                      barrier({1, 3})}),
            "0{12}34");
}

TEST(Regions, LeavesUnrelatedWorkWaiting) {
  EXPECT_EQ(
      order_of({input(), compute({0}), compute({0}), foreign({2}), compute({1, 3}), barrier({4})}),
      "0{2}3{14}5");
}

TEST(Regions, MovesNothingAcrossABarrier) {
  EXPECT_EQ(order_of({input(), compute({0}), barrier({}), compute({1}), barrier({3})}),
            "0{1}2{3}4");
}

TEST(Regions, ReducesADeadTensorBeforeTheNextAllocation) {
  EXPECT_EQ(order_of({input(), foreign({0}), compute({1}, 4), foreign({0}), compute({2, 3}),
                      barrier({4})}),
            "01{2}3{4}5");
}

TEST(Regions, ViewsJoinOnlyBesideWork) {
  EXPECT_EQ(order_of({input(), view(0), foreign({1}), view(2), compute({3}), barrier({4})}),
            "012{34}5");
}

TEST(Regions, AWriteToOneInputPrecedesAReadOfAnother) {
  EXPECT_EQ(order_of({input(), input(), overwrite(0), foreign({1}), barrier({3})}), "01{2}34");
}

TEST(Regions, AWriteToUnrelatedMemoryWaits) {
  EXPECT_EQ(order_of({input(), foreign({0}), overwrite(1), foreign({0}), barrier({2, 3})}),
            "013{2}4");
}

TEST(Regions, AWriteBringsEarlierReadsWithIt) {
  EXPECT_EQ(order_of({input(), view(0), compute({1}), overwrite(0), foreign({3}), barrier({2, 4})}),
            "0{123}45");
}

TEST(Regions, LeavesALonePrimitiveToTheHost) {
  const std::vector<NodeFacts> nodes{input(), view(0), compute({1}), barrier({2})};
  EXPECT_EQ(order_of(nodes, false), "0123");
  EXPECT_EQ(order_of(nodes, true), "0{12}3");
  EXPECT_EQ(order_of({input(), foreign({0}), compute({1}), barrier({2})}, false), "01{2}3");
}

}  // namespace
}  // namespace spotweld
