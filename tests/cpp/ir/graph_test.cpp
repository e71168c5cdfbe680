#include <gmock/gmock.h>

#include "harness/harness.h"
#include "spotweld/interpreter/interpreter.h"
#include "spotweld/ir/printer.h"

namespace spotweld::test {
namespace {

template <typename Build>
void expect_error(Build build, const std::string& text) {
  EXPECT_THAT(build, testing::ThrowsMessage<Error>(testing::HasSubstr(text)));
}

TEST(Graph, PrintsEachNodeOnce) {
  Graph g;
  const Value x = g.input(kF32, {2, 3});
  g.output(sum(exp(x) * exp(x), dim_set(1)));
  EXPECT_EQ(to_string(g),
            "%0 = f32[2, 3] input<0, strides=[3, 1], offset=0>()\n"
            "%1 = f32[2, 3] exp(%0)\n"
            "%2 = f32[2, 3] mul(%1, %1)\n"
            "%3 = f32[2, 1] reduce<add, dims=[1]>(%2)\n"
            "output<strides=[1, 1]>(%3)\n");
}

TEST(Graph, SaysWhatIsWrongWithANode) {
  Graph g;
  Graph other;
  const Value x = g.input(kF32, {8, 128});
  expect_error([&] { return x + g.input(kF32, {8, 64}); }, "dimension 1 is 128 on the left and 64");
  expect_error([&] { return x + g.input(DType::I32, {}); }, "add: got both f32 and i32");
  expect_error([&] { return exp(g.input(DType::BF16, {})); }, "exp: does not take bf16");
  expect_error([&] { return x + other.input(kF32, {}); }, "two graphs");
  expect_error([&] { return slice(x, 1, 100, 29); }, "reaches outside the operand");
  expect_error([&] { return reshape(x, {1000}); }, "the number of elements differs");
  expect_error([&] { return permute(x, {0, 0}); }, "each of 2 dimensions once");
  expect_error([&] { return sum(x, dim_set(2)); }, "no such dimension");
  expect_error([&] { return reduce(Fn::Sub, x, 1); }, "cannot combine by sub");
  expect_error([&] { return concat({x, slice(x, 1, 0, 5)}, 0); }, "another size");
  expect_error([&] { return gather(x, {x, x}); }, "positions must be i64");
}

TEST(Interpreter, GivesValuesWorkedOutByHand) {
  Graph g;
  const Value x = g.input(kF32, {2, 3});
  const Value turned = pad(permute(x, {1, 0}), 1, 1, 0, -1.0);  // -1 1 4 / -1 2 5 / -1 3 6
  g.output(sum(turned, dim_set(1)));
  g.output(gather(reshape(turned, {9}), {g.iota(3) * 4}));
  std::array<float, 6> input{1, 2, 3, 4, 5, 6};
  std::array<float, 3> sums{};
  std::array<float, 3> diagonal{};
  interpret(
      g, {std::array<void*, 1>{input.data()}, std::array<void*, 2>{sums.data(), diagonal.data()}});
  EXPECT_THAT(sums, testing::ElementsAre(4, 6, 8));
  EXPECT_THAT(diagonal, testing::ElementsAre(-1, 2, 6));
}

TEST(Scalar, RoundsToNearestEvenAndWraps) {
  EXPECT_EQ(Scalar(2049.0).to(DType::F16).as_double(), 2048);
  EXPECT_EQ(Scalar(2051.0).to(DType::F16).as_double(), 2052);
  EXPECT_EQ(Scalar(65520.0).to(DType::F16), Scalar::highest(DType::F16));
  EXPECT_EQ(Scalar(0x1.8p-24).to(DType::F16).as_double(), 0x1p-23);
  EXPECT_EQ(Scalar(257.0).to(DType::BF16).as_double(), 256);
  EXPECT_EQ(Scalar(259.0).to(DType::BF16).as_double(), 260);
  EXPECT_EQ(Scalar(200).to(DType::I8).as_int(), -56);
  EXPECT_EQ(Scalar(-1.5).to(DType::U8).as_int(), 255);
}

}  // namespace
}  // namespace spotweld::test
