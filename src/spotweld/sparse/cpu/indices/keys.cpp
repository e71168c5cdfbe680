#include "spotweld/sparse/cpu/indices/keys.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

#include "spotweld/sparse/cpu/tasks.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "spotweld/sparse/cpu/indices/keys.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace spotweld::sparse::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// Keys are looked at again while they are still in the first-level cache.
constexpr int64_t kWindow = 1024;

inline int shift_of(int64_t step) { return std::countr_zero(static_cast<uint64_t>(step)); }

/// Packs from `at` to `end` and moves `at` there, unless that is short. False if an index is out of
/// range. `kDims` is the number of dimensions, or 0 for any.
template <size_t kDims, typename Key>
bool pack_vectors([[maybe_unused]] const Pattern& pattern, [[maybe_unused]] const KeyFormat& format,
                  [[maybe_unused]] int64_t& at, [[maybe_unused]] int64_t end,
                  [[maybe_unused]] Key* HWY_RESTRICT keys) {
#if HWY_TARGET == HWY_SCALAR
  return true;
#else
  const hn::ScalableTag<int64_t> wide;
  const hn::Repartition<Key, decltype(wide)> stored;
  const auto lanes = static_cast<int64_t>(hn::Lanes(wide));
  const size_t dims = kDims != 0 ? kDims : pattern.sizes.size();
  // Copies, which the compiler knows that no store can change.
  std::array<int64_t, kDims != 0 ? kDims : 64> lasts;
  std::array<int64_t, kDims != 0 ? kDims : 64> shifts;
  if (dims > lasts.size()) return true;
  for (size_t d = 0; d < dims; ++d) {
    lasts[d] = pattern.sizes[d] - 1;
    shifts[d] = shift_of(format.steps[d]);
  }
  const int64_t* const indices = pattern.indices;
  const int64_t dim_stride = pattern.dim_stride;

  auto negative = hn::Zero(wide);
  int64_t i = at;
  for (; i < end && at + 2 * lanes <= end; i += 2 * lanes) {
    i = std::min(i, end - 2 * lanes);  // The last step overlaps the one before.
    auto low = hn::Zero(wide);
    auto high = hn::Zero(wide);
    for (size_t d = 0; d < dims; ++d) {
      const int64_t* row = indices + static_cast<int64_t>(d) * dim_stride + i;
      const auto a = hn::LoadU(wide, row);
      const auto b = hn::LoadU(wide, row + lanes);
      const auto last = hn::Set(wide, lasts[d]);
      const auto shift = hn::Set(wide, shifts[d]);
      negative = hn::Or(negative, hn::Or(hn::Or(a, b), hn::Or(hn::Sub(last, a), hn::Sub(last, b))));
      low = hn::Or(low, hn::Shl(a, shift));
      high = hn::Or(high, hn::Shl(b, shift));
    }
    if constexpr (sizeof(Key) == 4) {
      hn::StoreU(hn::ConcatEven(stored, hn::BitCast(stored, high), hn::BitCast(stored, low)),
                 stored, keys + i);
    } else {
      hn::StoreU(hn::BitCast(stored, low), stored, keys + i);
      hn::StoreU(hn::BitCast(stored, high), stored, keys + i + lanes);
    }
  }
  at = i;
  return hn::AllFalse(wide, hn::Lt(negative, hn::Zero(wide)));
#endif
}

template <typename Key>
bool pack_window(const Pattern& pattern, const KeyFormat& format, int64_t at, int64_t end,
                 Key* keys) {
  bool is_valid = true;
  if (format.is_shifted && pattern.entry_stride == 1 &&
      std::endian::native == std::endian::little) {
    is_valid = pattern.sizes.size() == 2 ? pack_vectors<2>(pattern, format, at, end, keys)
                                         : pack_vectors<0>(pattern, format, at, end, keys);
  }
  if (at == end) return is_valid;
  std::fill(keys + at, keys + end, Key{0});
  for (size_t d = 0; d < pattern.sizes.size(); ++d) {
    const auto size = static_cast<uint64_t>(pattern.sizes[d]);
    const auto step = static_cast<uint64_t>(format.steps[d]);
    for (int64_t i = at; i < end; ++i) {
      const auto index = static_cast<uint64_t>(pattern.index(d, i));
      is_valid &= index < size;
      keys[i] += static_cast<Key>(index * step);
    }
  }
  return is_valid;
}

template <typename Key>
bool ascends(const Key* keys, int64_t count) {
  const hn::ScalableTag<Key> tag;
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  auto ascending = hn::FirstN(tag, hn::Lanes(tag));
  int64_t i = 1;
  for (; i < count && lanes < count; i += lanes) {
    i = std::min(i, count - lanes);
    ascending = hn::And(ascending, hn::Lt(hn::LoadU(tag, keys + i - 1), hn::LoadU(tag, keys + i)));
  }
  while (i < count && keys[i - 1] < keys[i]) ++i;
  return i >= count && hn::AllTrue(tag, ascending);
}

template <typename Key>
bool pack(const Pattern& pattern, const KeyFormat& format, int64_t begin, int64_t end, Key* keys) {
  for (int64_t at = begin; at < end; at += kWindow) {
    const int64_t stop = std::min(at + kWindow, end);
    const int64_t from = std::max(at - 1, begin);
    if (!pack_window(pattern, format, at, stop, keys)) return false;
    if (pattern.is_coalesced && !ascends(keys + from, stop - from)) return false;
  }
  return true;
}

/// The rows of `indices` are `stride` apart.
template <typename Key>
void unpack(const Key* keys, Entries picks, int64_t begin, int64_t end, const KeyFormat& format,
            int64_t* indices, int64_t stride) {
  std::array<Key, kWindow> picked;
  for (int64_t at = begin; at < end; at += kWindow) {
    const int64_t count = std::min(kWindow, end - at);
    const Key* HWY_RESTRICT window = picks.data == nullptr ? keys + at : picked.data();
    if (picks.data != nullptr) {
      for (int64_t i = 0; i < count; ++i) picked[i] = keys[picks.data[at + i]];
    }
    for (size_t d = 0; d < format.steps.size(); ++d) {
      int64_t* HWY_RESTRICT row = indices + static_cast<int64_t>(d) * stride + at;
      const auto step = static_cast<uint64_t>(format.steps[d]);
      const uint64_t span = d == 0 ? uint64_t{1} << 63 : static_cast<uint64_t>(format.steps[d - 1]);
      if (format.is_shifted) {
        const int shift = shift_of(format.steps[d]);
        for (int64_t i = 0; i < count; ++i)
          row[i] = static_cast<int64_t>((window[i] & (span - 1)) >> shift);
      } else {
        for (int64_t i = 0; i < count; ++i) row[i] = static_cast<int64_t>(window[i] % span / step);
      }
    }
  }
}

}  // namespace spotweld::sparse::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "spotweld/sparse/cpu/indices/dispatch.h"

namespace spotweld::sparse {
KeyFormat::KeyFormat(const Dims& sizes) : steps(sizes.size()) {
  if (checked_count(sizes) == 0) {
    std::ranges::fill(steps, 1);
    return;
  }
  int bits = 0;
  for (const int64_t size : sizes) bits += std::bit_width(static_cast<uint64_t>(size - 1));
  is_shifted = bits < 63;
  for (size_t d = sizes.size(); d-- > 0;) {
    const auto size = static_cast<uint64_t>(sizes[d]);
    steps[d] = space;
    space *= static_cast<int64_t>(is_shifted && d > 0 ? std::bit_ceil(size) : size);
  }
}

template <typename Key>
void pack_keys(const Pattern& pattern, const KeyFormat& format, std::string_view operand, Key* keys,
               Threads& threads) {
  const auto pack = SPOTWELD_BEST(pack<Key>);
  const int tasks = tasks_for(pattern.count, threads);
  std::atomic<bool> is_valid = true;
  run_tasks(tasks, threads, [&](int task) {
    if (!pack(pattern, format, share_begin(pattern.count, task, tasks),
              share_begin(pattern.count, task + 1, tasks), keys)) {
      is_valid = false;
    }
  });
  for (int task = 1; task < tasks && pattern.is_coalesced && is_valid; ++task) {
    const int64_t seam = share_begin(pattern.count, task, tasks);
    is_valid = keys[seam - 1] < keys[seam];
  }
  if (!is_valid) report_first_fault(pattern, operand);
}

template <typename Key>
void unpack_keys(const Key* keys, Entries picks, int64_t count, const KeyFormat& format,
                 int64_t* indices, Threads& threads) {
  const auto unpack = SPOTWELD_BEST(unpack<Key>);
  run_shares(count, threads, [&](int64_t begin, int64_t end) {
    unpack(keys, picks, begin, end, format, indices, count);
  });
}

template void pack_keys(const Pattern&, const KeyFormat&, std::string_view, uint32_t*, Threads&);
template void pack_keys(const Pattern&, const KeyFormat&, std::string_view, uint64_t*, Threads&);
template void unpack_keys(const uint32_t*, Entries, int64_t, const KeyFormat&, int64_t*, Threads&);
template void unpack_keys(const uint64_t*, Entries, int64_t, const KeyFormat&, int64_t*, Threads&);

}  // namespace spotweld::sparse
#endif
