#include "spotweld/passes/index_space.h"

#include <gtest/gtest.h>

#include <random>

namespace spotweld {
namespace {

/// The value of an index, given that of each axis that is not split.
int64_t value_of(const IndexSpace& space, const Index& index, const Table<int64_t>& axes) {
  return index
      .substitute([&](int id) -> Index {
        const IndexSpace::Atom& atom = space.atom(id);
        const int64_t operand = value_of(space, atom.operand, axes);
        if (atom.kind == IndexSpace::Atom::Kind::Quotient) return operand / atom.divisor;
        if (atom.kind == IndexSpace::Atom::Kind::Remainder) return operand % atom.divisor;
        return atom.operand.is_constant() ? axes[std::countr_zero(atom.axes)] : operand;
      })
      .offset();
}

TEST(IndexSpace, SplitsAnAxisRatherThanDivide) {
  IndexSpace space;
  const Index channel = space.add_axis(320);
  const IndexSpace::Division parts = space.divide(channel, 10);
  EXPECT_EQ(space.volume(space.axes_of({parts.quotient})), 32);
  EXPECT_EQ(space.normalize(channel), parts.quotient * 10 + parts.remainder);
}

TEST(IndexSpace, PutsADivisionBackTogether) {
  IndexSpace space;
  const Index flat = space.add_axis(101) + 3;
  const Position at = space.reshape({flat}, {105}, {3, 5, 7});
  EXPECT_EQ(space.normalize(at[0] * 35 + at[1] * 7 + at[2]), flat);
}

TEST(IndexSpace, DividesExactlyAndKnowsItsRanges) {
  std::mt19937 random(1);
  const auto between = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  for (int trial = 0; trial < 3000; ++trial) {
    IndexSpace space;
    std::vector<Index> terms{space.add_axis(between(1, 24)), space.add_axis(between(1, 24))};
    Index dividend;
    IndexSpace::Division parts;
    int64_t divisor = 0;
    for (int depth = 0; depth < 3; ++depth) {
      dividend = between(-20, 20);
      for (const Index& term : terms) dividend.add(term, between(-2, 2) * between(1, 6));
      divisor = between(1, 12);
      parts = space.divide(dividend, divisor);
      terms = {parts.quotient, parts.remainder};
    }
    Table<int64_t> axes;
    while (axes.count() < space.axis_count())
      axes.add(between(0, space.atom(space.atom_of(axes.count())).range.high));

    const int64_t quotient = value_of(space, space.normalize(parts.quotient), axes);
    const int64_t remainder = value_of(space, space.normalize(parts.remainder), axes);
    ASSERT_EQ(quotient * divisor + remainder, value_of(space, dividend, axes)) << trial;
    ASSERT_TRUE(remainder >= 0 && remainder < divisor) << trial;
    const Range range = space.range_of(parts.quotient);
    ASSERT_TRUE(quotient >= range.low && quotient <= range.high) << trial;
  }
}

}  // namespace
}  // namespace spotweld
