#include "spotweld/cpu/suitability.h"

#include <gmock/gmock.h>

namespace spotweld::cpu {
namespace {

TEST(Suitability, OnlyAnX86WithoutFmaIsRefused) {
  EXPECT_THAT(objection_to_kernels({"nehalem", "+sse2,-fma,-fma4,+avxifma"}),
              testing::Optional(testing::HasSubstr("no fused multiply-add")));
  EXPECT_EQ(objection_to_kernels({"haswell", "+sse2,-fma4,+fma"}), std::nullopt);
  EXPECT_EQ(objection_to_kernels({"bdver1", "+sse2,-fma,+fma4"}), std::nullopt);
  EXPECT_EQ(objection_to_kernels({"neoverse-n1", "+neon"}), std::nullopt);
}

}  // namespace
}  // namespace spotweld::cpu
