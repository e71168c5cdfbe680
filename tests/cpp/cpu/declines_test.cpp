// A schedule that declines a kernel says why. SPOTWELD_DUMP shows these reasons.
#include <gmock/gmock.h>

#include "harness/harness.h"
#include "spotweld/cpu/schedule.h"
#include "spotweld/cpu/target.h"
#include "spotweld/cpu/tiles/schedule.h"
#include "spotweld/passes/pipeline.h"

namespace spotweld::test {
namespace {

const cpu::Machine kHaswell("haswell", "+avx2");

TEST(Declining, EachScheduleBeforeTheChosenOneGivesItsReason) {
  const Limits limits = make_cpu_target(kHaswell)->limits();
  const auto reasons_for = [&](Value (*function)(Value)) {
    Graph g;
    g.output(function(g.input(kF32, {70, 90})));
    Kernel kernel = plan_kernels(g, limits, {}).kernels.at(0).kernel;
    const cpu::Schedule schedule = cpu::schedule_kernel(kernel, kHaswell, limits);
    Names lines;
    for (const auto [name, reason] : schedule.declined)
      lines.push_back(fmt::format("{}: {}", name, reason));
    lines.emplace_back(schedule.name);
    return lines;
  };
  EXPECT_EQ(
      reasons_for([](Value x) { return x + slice(x, 1, 0, 1); }),
      (Names{"narrow rows: the processor has no mask registers",
             "persistent: no pass over a row needs the result of an earlier one",
             "segments: the kernel reduces no segments", "scatter: the kernel does not scatter",
             "outer reduction: the kernel has no reduction",
             "inner reduction: the kernel has no reduction",
             "gather: no costly lookup is shared by several channels",
             "transpose: no load is contiguous along another long axis", "pointwise"}));
  EXPECT_THAT(
      reasons_for([](Value x) { return sum(x, dim_set(1)); }),
      testing::ElementsAre(testing::_, testing::_, testing::_, testing::_,
                           "outer reduction: the vector lanes do not run along an outer axis",
                           "inner reduction"));
}

TEST(Declining, TilesSayWhatTheyCannotTake) {
  enum class Flaw : uint8_t { None, PlainSum, ComputedRows, StillColumns, StridedRows, RowSum };
  const auto verdict_on = [](Flaw flaw) -> std::string {
    Kernel kernel;
    const AxisId row = kernel.add_axis(30);
    const AxisId column = kernel.add_axis(40);
    const AxisId term = kernel.add_axis(50);
    const Index i = kernel.along(row);
    const Index j = kernel.along(column);
    const Index k = kernel.along(term);
    const Expr a = kernel.load(0, kF32, i * 200 + k + j * (flaw == Flaw::StridedRows ? 2 : 0));
    const Expr b = kernel.load(1, kF32, k * 40 + (flaw == Flaw::StillColumns ? i : j));
    Expr y = kernel.reduce(Fn::Add, (flaw == Flaw::ComputedRows ? exp(a) : a) * b, axis_set(term),
                           flaw == Flaw::PlainSum ? ExprFlag::None : ExprFlag::Contraction);
    if (flaw == Flaw::RowSum) y = y / kernel.reduce(Fn::Add, y, axis_set(column));
    kernel.store(2, axis_set(row) | axis_set(column), i * 40 + j, y);
    const char* objection = nullptr;
    const auto tiles = cpu::schedule_tiles(kernel, kHaswell, objection);
    return tiles ? std::string(tiles->name) : objection;
  };
  EXPECT_EQ(verdict_on(Flaw::None), "tiles");
  EXPECT_EQ(verdict_on(Flaw::PlainSum), "the kernel has no contraction");
  EXPECT_EQ(verdict_on(Flaw::ComputedRows), "the rows are not plainly in memory");
  EXPECT_EQ(verdict_on(Flaw::StillColumns), "the packed factor does not move along the lanes");
  EXPECT_EQ(verdict_on(Flaw::StridedRows),
            "the rows move along the lanes, but are not contiguous there");
  EXPECT_EQ(verdict_on(Flaw::RowSum), "the kernel has more than an elementwise epilogue");
}

}  // namespace
}  // namespace spotweld::test
