// What decompose() promises beyond values, which the Python tests compare with eager's.
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "spotweld/ops/decompose.h"

namespace spotweld {
namespace {

Operand ref(int id) { return {Ref{id}}; }
Operand number(Scalar value) { return {value}; }

Operand list(const Dims& items) {
  Operand::List operands;
  for (const int64_t item : items) operands.push_back(number(item));
  return {operands};
}

Call add(const char* name, int self, Operand other) {
  return {name, {ref(self), std::move(other), number(1)}};
}

Call slice(int self, int dim, int start, int end) {
  return {"slice.Tensor", {ref(self), number(dim), number(start), number(end), number(1)}};
}

/// On contiguous arguments of one dtype.
Decomposed run(const std::vector<Dims>& shapes, std::vector<Call> calls, std::vector<Ref> results,
               DType dtype = DType::F32) {
  std::vector<ArgumentSpec> arguments;
  for (const Dims& sizes : shapes) {
    const auto base = static_cast<int>(arguments.size());
    arguments.emplace_back(TensorSpec{dtype, Layout::contiguous(sizes), base});
  }
  const Program program{static_cast<int>(shapes.size()), std::move(calls), std::move(results)};
  return decompose(program, arguments, {});
}

Error error_of(const std::vector<Dims>& shapes, std::vector<Call> calls, DType dtype = DType::F32) {
  try {
    run(shapes, std::move(calls), {}, dtype);
  } catch (const Error& error) {
    return error;
  }
  return {ErrorKind::Internal, "nothing was thrown"};
}

template <typename Primitive>
std::vector<Node> nodes_of(const Graph& graph) {
  std::vector<Node> nodes;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].is<Primitive>()) nodes.push_back(graph[id]);
  }
  return nodes;
}

TEST(Ops, AViewOfAnArgumentComputesNothing) {
  const Decomposed d = run({{4, 6}}, {slice(0, 1, 2, 5), {"t", {ref(1)}}}, {{2}});
  EXPECT_TRUE(d.graph.results().empty());
  EXPECT_EQ(d.returned.at(0).from, Returned::From::Argument);
  EXPECT_EQ(d.returned.at(0).view, (Layout{{3, 4}, {1, 6}, 2}));
}

TEST(Ops, ViewsOfOneTemporaryShareOneOutput) {
  const Decomposed d =
      run({{4, 6}}, {add("add.Tensor", 0, number(2)), slice(1, 0, 1, 3)}, {{2}, {1}});
  EXPECT_EQ(d.graph.results().size(), 1);
  EXPECT_EQ(d.returned.at(0).view, (Layout{{2, 6}, {6, 1}, 6}));
  EXPECT_FALSE(d.returned.at(1).view);
}

TEST(Ops, AViewMergesOnlyTheDimensionsThatItMust) {
  const auto reshapes_for = [](const Dims& sizes) {
    const Call view{"view", {ref(1), list(sizes)}};
    const Decomposed d = run({{2, 3, 8}}, {{"neg", {ref(0)}}, view, {"neg", {ref(2)}}}, {{3}});
    return nodes_of<prim::Reshape>(d.graph);
  };
  EXPECT_TRUE(reshapes_for({2, 3, 2, 4}).empty());
  EXPECT_EQ(reshapes_for({6, 2, 4}).at(0).sizes, (Dims{6, 8}));
}

TEST(Ops, OnlyTheLastValueOfTheWrittenPartIsStored) {
  const Call increment = add("add_.Tensor", 1, number(1));
  const Decomposed d = run({{4, 6}}, {slice(0, 1, 2, 5), increment, increment}, {});
  ASSERT_EQ(d.graph.results().size(), 1);
  const Result& write = d.graph.results()[0];
  EXPECT_EQ(write.offset, 2);
  EXPECT_EQ(d.graph[write.node].sizes, (Dims{4, 3}));
  EXPECT_EQ(d.written, std::vector{0});
}

TEST(Ops, AReadBesideAWriteStaysAPlainRead) {
  const Decomposed d =
      run({{4, 6}}, {slice(0, 1, 0, 3), {"zero_", {ref(1)}}, slice(0, 1, 3, 6), {"neg", {ref(3)}}},
          {{4}});
  const Node& negation = d.graph[d.graph.results().at(0).node];
  EXPECT_TRUE(d.graph[negation.operands.at(0)].is<prim::Input>());
}

TEST(Ops, AnErrorNamesTheOpTheValuesAndTheLine) {
  Call call = add("add.Tensor", 0, ref(1));
  call.location = "model.py:41";
  const Error error = error_of({{8, 128}, {8, 64}}, {call});
  const std::string message = error.what();
  EXPECT_EQ(error.kind(), ErrorKind::Runtime);
  EXPECT_TRUE(message.starts_with("add: cannot broadcast [8, 128] with [8, 64]")) << message;
  EXPECT_TRUE(message.ends_with("\n  at model.py:41")) << message;
}

TEST(Ops, RejectsWhatEagerRejects) {
  const Operand none;
  EXPECT_EQ(error_of({{3}}, {{"softmax.int", {ref(0), number(1), none}}}).kind(), ErrorKind::Index);
  EXPECT_EQ(error_of({{3, 0}}, {{"argmax", {ref(0), number(1), none}}}).kind(), ErrorKind::Index);
  EXPECT_EQ(error_of({{3, 4}}, {{"view", {ref(0), list({5, -1})}}}).kind(), ErrorKind::Runtime);
  EXPECT_EQ(error_of({{3}}, {{"bitwise_not", {ref(0)}}}).kind(), ErrorKind::NotImplemented);
}

TEST(Ops, RejectsWritesThatEagerRejects) {
  const auto says = [](const Error& error, const char* text) {
    return error.kind() == ErrorKind::Runtime &&
           std::string(error.what()).find(text) != std::string::npos;
  };
  EXPECT_TRUE(says(error_of({{3}, {2, 3}}, {add("add_.Tensor", 0, ref(1))}), "cannot be stored"));
  EXPECT_TRUE(says(error_of({{3}}, {{"sin_", {ref(0)}}}, DType::I32), "cannot be stored"));
  EXPECT_TRUE(
      says(error_of({{1}}, {{"expand", {ref(0), list({3})}}, {"neg_", {ref(1)}}}), "share memory"));
  EXPECT_TRUE(
      says(error_of({{5}}, {slice(0, 0, 0, 4), slice(0, 0, 1, 5), add("add_.Tensor", 1, ref(2))}),
           "overlaps"));
}

TEST(Ops, LeavesToTheHostWhatDependsOnEagersLoopOrder) {
  const Error error =
      error_of({{3, 5}}, {slice(0, 1, 0, 4), slice(0, 1, 1, 5), add("add_.Tensor", 2, ref(1))});
  EXPECT_EQ(error.kind(), ErrorKind::Unsupported);
}

TEST(Ops, BatchNormMutatesOnlyInTraining) {
  const auto mutates = [](bool training) {
    const Call call{"batch_norm",
                    {ref(0), {}, {}, ref(1), ref(2), number(training), number(0.1), number(1e-5)}};
    return may_mutate({3, {call}, {}});
  };
  EXPECT_TRUE(mutates(true));
  EXPECT_FALSE(mutates(false));
}

TEST(Ops, InPlaceViewsAndOutFormsAreUnknown) {
  EXPECT_TRUE(is_known_op("__iand__.Tensor"));
  EXPECT_FALSE(is_known_op("t_"));
  EXPECT_FALSE(is_known_op("add.out"));
}

}  // namespace
}  // namespace spotweld
