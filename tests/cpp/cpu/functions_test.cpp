// Every exact function, on every dtype that it takes, at the values where instructions disagree.
#include <cmath>
#include <limits>

#include "harness/harness.h"

namespace spotweld::test {
namespace {

constexpr std::array kDTypes{DType::Bool, DType::U8,  DType::I8,   DType::I16, DType::I32,
                             DType::I64,  DType::F16, DType::BF16, DType::F32, DType::F64};

/// A column of awkward values that the simplifier cannot fold.
Value awkward_values(Graph& g, DType dtype) {
  std::vector<Scalar> values{
      0, 1, -1, 7, -7, 63, 64, 100, Scalar::lowest(dtype), Scalar::highest(dtype)};
  if (is_float(dtype))
    values.insert(values.end(), {-0.0, 0.1, 2.5, -3.5, 65519.0, 3e9, 1e-7, std::nan("")});
  constexpr int64_t kLarge = int64_t{1} << 51;  // Where division leaves float64.
  if (dtype == DType::I64)
    values.insert(values.end(), {(int64_t{1} << 60) + 1, kLarge - 1, kLarge, -kLarge, -kLarge - 1});
  const Value position = g.iota(std::ssize(values));
  Value column = g.constant(values[0].to(dtype));
  for (size_t i = 1; i < values.size(); ++i) column = select(eq(position, i), values[i], column);
  return column;
}

bool takes(Fn fn, DType dtype) {
  try {
    result_dtype(fn, std::vector(static_cast<size_t>(info(fn).arity), dtype));
    return true;
  } catch (const Error&) {
    return false;
  }
}

TEST(Functions, MatchTheirDefinitionsBitForBit) {
  for (const DType dtype : kDTypes) {
    Graph g;
    const Value row = awkward_values(g, dtype);
    const Value column = reshape(row, {row.count(), 1});
    for (auto number = static_cast<int>(Fn::Neg); number < static_cast<int>(Fn::Scale); ++number) {
      const auto fn = static_cast<Fn>(number);
      if (!takes(fn, dtype)) continue;
      const int arity = info(fn).arity;
      g.output(arity == 1   ? call(fn, row)
               : arity == 2 ? call(fn, column, row)
                            : call(fn, column, row, row));
    }
    if (is_integer(dtype)) g.output(pow(column, row));
    EXPECT_TRUE(matches_interpreter(g, 0)) << name_of(dtype);
  }
}

TEST(Functions, TakeTheirRarePathsAtEveryWidth) {
  for (const DType dtype : {DType::F32, DType::F64}) {
    Graph g;
    const Value steps = cast(g.iota(37), dtype);
    for (const Fn fn : {Fn::Sin, Fn::Cos}) g.output(call(fn, steps * 0x1p60));
    g.output(call(Fn::Lgamma, steps * -0x1p-6 - 2.25));
    EXPECT_TRUE(matches_interpreter(g)) << name_of(dtype);
  }
}

TEST(Functions, CastAsTheInterpreterDoes) {
  for (const DType from : kDTypes) {
    Graph g;
    const Value x = awkward_values(g, from);
    for (const DType to : kDTypes) {
      // What a float gives in an integer that cannot hold it is left to the processor.
      const bool may_overflow = is_float(from) && is_integer(to);
      g.output(cast(may_overflow ? select(abs(cast(x, DType::F64)) < 128, x, 0) : x, to));
    }
    EXPECT_TRUE(matches_interpreter(g, 0)) << name_of(from);
  }
}

TEST(Functions, ReduceEveryDType) {
  for (const DType dtype : kDTypes) {
    Graph g;
    const Value x = g.input(dtype, {7, 45});
    for (const Fn fn : {Fn::Add, Fn::Min, Fn::Max, Fn::And, Fn::Or}) {
      if (!takes(fn, dtype)) continue;
      g.output(reduce(fn, x, dim_set(0)));
      g.output(reduce(fn, x, dim_set(1)));
    }
    EXPECT_TRUE(matches_interpreter(g)) << name_of(dtype);
  }
}

}  // namespace
}  // namespace spotweld::test
