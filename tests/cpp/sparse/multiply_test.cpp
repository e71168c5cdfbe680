#include "spotweld/sparse/cpu/multiply.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <map>
#include <random>
#include <vector>

#include "spotweld/platform/thread_pool.h"
#include "spotweld/sparse/cpu/indices/match.h"
#include "spotweld/sparse/cpu/indices/vectors.h"
#include "spotweld/sparse/cpu/tasks.h"
#include "spotweld/support/error.h"

namespace spotweld::sparse {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

/// By position in row-major order.
using Sums = std::map<int64_t, float>;

struct Operand {
  Operand(const Dims& sizes, const std::vector<std::pair<int64_t, float>>& entries, bool coalesce)
      : sizes(sizes), is_coalesced(coalesce) {
    for (const auto& [position, value] : entries) {
      if (const auto [sum, is_new] = sums.emplace(position, value); !is_new) sum->second += value;
    }
    const auto stored =
        coalesce ? std::vector<std::pair<int64_t, float>>(sums.begin(), sums.end()) : entries;
    indices.resize(sizes.size() * stored.size());
    for (auto [position, value] : stored) {
      for (size_t d = sizes.size(); d-- > 0; position /= sizes[d])
        indices[d * stored.size() + values.size()] = position % sizes[d];
      values.push_back(value);
    }
  }

  Coo view() const {
    const int64_t count = std::ssize(values);
    return {{sizes, count, indices.data(), count, 1, is_coalesced},
            {{}, values.data(), {count}, {1}}};
  }

  Dims sizes;
  bool is_coalesced;
  Sums sums;
  std::vector<int64_t> indices;
  std::vector<float> values;
};

/// Draws from a `pool` of positions that all operands share, a third of which crowd together.
Operand draw(const Dims& sizes, int64_t pool, int64_t count, bool coalesce, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::vector<std::pair<int64_t, float>> entries;
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t pick = random() % static_cast<uint64_t>(pool);
    const uint64_t position = pick % 3 == 0 ? pick : pick * pick * 0x2545F4914F6CDD1D >> 1;
    entries.emplace_back(position % static_cast<uint64_t>(element_count(sizes)),
                         std::uniform_real_distribution<float>(-1, 1)(random));
  }
  return {sizes, entries, coalesce};
}

/// To the bit, since duplicates are summed in order.
testing::AssertionResult holds(const CpuTensor& tensor, const Sums& expected) {
  const Coo coo = tensor.view();
  if (coo.pattern.count != std::ssize(expected))
    return testing::AssertionFailure() << coo.pattern.count << " entries, not " << expected.size();
  int64_t entry = 0;
  for (const auto& [position, value] : expected) {
    int64_t found = 0;
    for (size_t d = 0; d < coo.pattern.sizes.size(); ++d)
      found = found * coo.pattern.sizes[d] + coo.pattern.index(d, entry);
    const float actual = static_cast<const float*>(coo.values.data)[entry];
    if (found != position || std::bit_cast<uint32_t>(actual) != std::bit_cast<uint32_t>(value))
      return testing::AssertionFailure() << "entry " << entry << " differs";
    ++entry;
  }
  return testing::AssertionSuccess();
}

Sums product_of(const Operand& x, const Operand& y) {
  Sums product;
  for (const auto& [position, value] : x.sums) {
    if (const auto other = y.sums.find(position); other != y.sums.end())
      product.emplace_hint(product.end(), position, value * other->second);
  }
  return product;
}

void expect_products(const Dims& sizes, int64_t pool, int64_t left, int64_t right) {
  static ThreadPool two(2);
  static ThreadPool seven(7);
  SCOPED_TRACE(fmt::format("{}, {} and {} of {}", to_string(sizes), left, right, pool));
  const std::array xs{draw(sizes, pool, left, false, 1), draw(sizes, pool, left, true, 1)};
  const std::array ys{draw(sizes, pool, right, false, 2), draw(sizes, pool, right, true, 2)};
  const Sums expected = product_of(xs[0], ys[0]);
  for (Threads* threads : std::array<Threads*, 3>{&one_thread(), &two, &seven}) {
    for (const Operand& x : xs) {
      EXPECT_TRUE(holds(coalesce(x.view(), *threads), x.sums));
      for (const Operand& y : ys) EXPECT_TRUE(holds(mul(x.view(), y.view(), *threads), expected));
    }
  }
}

/// A table, a bitmap, 32-bit and 64-bit keys, and keys that are not made by shifts.
const std::vector<Dims> kShapes{
    {30, 33}, {700, 900}, {65536, 65536}, {100'000, 3, 100'000}, Dims(39, 3)};

TEST(SparseProduct, IsRightAroundTheWidthOfAVector) {
  for (const Dims& sizes : kShapes) {
    for (const int64_t count : {0, 1, 7, 8, 9, 16, 17, 65, 256, 300})
      expect_products(sizes, 200, count, 33);
  }
}

TEST(SparseProduct, IsRightWithNarrowerVectors) {
  const Vectors widest = widest_vectors();
  for (const Vectors vectors : {Vectors::Baseline, Vectors::Avx2}) {
    if (vectors >= widest) continue;
    widest_vectors() = vectors;
    for (const Dims& sizes : kShapes) {
      for (const int64_t count : {7, 17, 300}) expect_products(sizes, 200, count, 133);
    }
    expect_products({100, 130}, 2'000, 700, 300);
  }
  widest_vectors() = widest;
}

TEST(SparseProduct, IsRightAtAnyOverlapOnAnyThreads) {
  expect_products(kShapes[0], 30'000, 50'000, 9'000);
  expect_products(kShapes[1], 90'000, 45'000, 9'000);
  expect_products(kShapes[2], 90'000, 45'000, 33'000);
  expect_products(kShapes[2], 5'000, 100, 5'000);
  expect_products({100, 130}, 2'000, 700, 300);
  expect_products(kShapes[3], 1'000'000, 9'000, 9'000);
}

TEST(SparseProduct, PicksAnAlgorithmFromSizesAndKeySpace) {
  const KeyFormat format({1024, 1000});
  EXPECT_EQ(choose_algorithm(format, 1 << 16, true), Algorithm::Merge);
  EXPECT_EQ(choose_algorithm(format, 1 << 16, false), Algorithm::Bitmap);
  EXPECT_EQ(choose_algorithm(format, (1 << 16) - 1, false), Algorithm::Sort);
}

TEST(SparseProduct, FindsAFaultInAnyLaneWindowOrTask) {
  ThreadPool threads(2);
  constexpr int64_t kCount = 2 * kEntriesPerTask + 3;
  std::vector<std::pair<int64_t, float>> entries;
  for (int64_t i = 0; i < kCount; ++i) entries.emplace_back(i, 1.0F);
  const Operand good({kCount, 1}, entries, true);
  CpuTensor out = coalesce(good.view(), threads);
  for (const int64_t entry : Dims{1, 4, 7, 8, 1024, kCount / 2, kCount - 1}) {
    Operand bad = good;
    const auto multiply = [&] { mul(bad.view(), good.view(), out, threads); };
    const auto says = [](const std::string& text) { return ThrowsMessage<Error>(HasSubstr(text)); };
    bad.indices[entry] = entry - 1;
    EXPECT_THAT(multiply, says(fmt::format("coalesced, but its entry {} has", entry)));
    bad.indices[entry] = entry;
    bad.is_coalesced = false;
    for (const int64_t index : {1, -1}) {
      bad.indices[kCount + entry] = index;
      EXPECT_THAT(multiply, says(fmt::format("entry {} of the left operand", entry)));
    }
  }
  EXPECT_TRUE(holds(out, good.sums));
}

TEST(SparseProduct, RefusesAShapeThatOverflows) {
  const Operand x({int64_t{1} << 32, int64_t{1} << 31}, {}, true);
  EXPECT_THAT([&] { coalesce(x.view(), one_thread()); },
              ThrowsMessage<Error>(HasSubstr("overflows int64 at dimension 1")));
}

TEST(SparseProduct, MultipliesByANumberInPlace) {
  CpuTensor x =
      coalesce(Operand({4}, {{3, 1.0F}, {1, 2.0F}, {3, 4.0F}}, false).view(), one_thread());
  const double half = 0.5;
  x = mul(x.view(), Number{{{DType::F64}, &half}}, one_thread());
  EXPECT_TRUE(holds(x, {{1, 1.0F}, {3, 2.5F}}));
}

TEST(SparseWorkspace, KeepsNoMoreThanItsCap) {
  Workspace().take<std::byte>(3 * Workspace::kMostKeptBytes);
  EXPECT_EQ(Workspace::kept_bytes(), Workspace::kMostKeptBytes);
}

}  // namespace
}  // namespace spotweld::sparse
