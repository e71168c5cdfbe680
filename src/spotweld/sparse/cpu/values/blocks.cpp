#include "spotweld/sparse/cpu/values/blocks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>

#include "spotweld/sparse/cpu/tasks.h"
#include "spotweld/sparse/cpu/values/kernels.h"

namespace spotweld::sparse {
namespace {

/// Copies `count` pieces of `bytes` each, from wherever `address_of(i)` says.
template <typename AddressOf>
void copy_pieces(int64_t count, int64_t bytes, std::byte* to, AddressOf address_of) {
  const auto copy = [=](auto size) {
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
      // Finding a batch first keeps the loads from waiting for the stores.
      const std::array from{address_of(i), address_of(i + 1), address_of(i + 2), address_of(i + 3)};
      for (size_t k = 0; k < from.size(); ++k) std::memcpy(to + (i + k) * size, from[k], size);
    }
    for (; i < count; ++i) std::memcpy(to + i * size, address_of(i), size);
  };
  // A constant size makes each copy one move.
  switch (bytes) {
    case 1: return copy(std::integral_constant<size_t, 1>());
    case 2: return copy(std::integral_constant<size_t, 2>());
    case 4: return copy(std::integral_constant<size_t, 4>());
    case 8: return copy(std::integral_constant<size_t, 8>());
    case 16: return copy(std::integral_constant<size_t, 16>());
    default: return copy(static_cast<size_t>(bytes));
  }
}

/// Presents a list of blocks, from anywhere and with any strides, as contiguous tiles.
class Reader {
 public:
  /// Contiguous blocks.
  Reader(const void* data, int64_t block_bytes, Entries picks)
      : data_(static_cast<const std::byte*>(data)),
        row_stride_(block_bytes),
        block_bytes_(block_bytes),
        picks_(picks) {}

  Reader(const Dense& values, Entries picks, const int64_t* offsets, Workspace& workspace)
      : Reader(values.data, values.element.bytes(), picks) {
    const int64_t element_bytes = block_bytes_;
    offsets_ = offsets;
    row_stride_ = offsets != nullptr ? element_bytes : values.strides[0] * element_bytes;
    bool is_contiguous = true;
    for (size_t d = values.sizes.size(); d-- > 1; block_bytes_ *= values.sizes[d])
      is_contiguous &= values.sizes[d] == 1 || values.strides[d] * element_bytes == block_bytes_;
    if (is_contiguous || block_bytes_ == 0) return;

    auto* places = workspace.take<int64_t>(block_bytes_ / element_bytes);
    places[0] = 0;
    int64_t known = 1;
    for (size_t d = values.sizes.size(); d-- > 1; known *= values.sizes[d]) {
      for (int64_t i = known; i < known * values.sizes[d]; ++i)
        places[i] = places[i - known] + values.strides[d] * element_bytes;
    }
    places_ = {places, static_cast<size_t>(known)};
  }

  int64_t block_bytes() const { return block_bytes_; }
  bool is_uniform() const { return row_stride_ == 0; }

  /// A tile of `rows` blocks: `count` of the list from `first` on, and then zeros. It lies in
  /// `buffer`, unless the operand has it as it is.
  void* tile(int64_t first, int64_t count, int64_t rows, std::byte* buffer) const {
    const std::byte* data = data_;
    const int64_t stride = row_stride_;
    if (offsets_ != nullptr) {
      copy(count, buffer, [=, at = offsets_ + first](int64_t i) { return data + at[i] * stride; });
    } else if (picks_.data != nullptr) {
      copy(count, buffer,
           [=, at = picks_.data + first](int64_t i) { return data + at[i] * stride; });
    } else if (count == rows && stride == block_bytes_ && places_.empty()) {
      return const_cast<std::byte*>(data + first * stride);  // Kernels only read it.
    } else {
      copy(count, buffer, [=](int64_t i) { return data + (first + i) * stride; });
    }
    std::fill(buffer + count * block_bytes_, buffer + rows * block_bytes_, std::byte{0});
    return buffer;
  }

 private:
  template <typename BlockAt>
  void copy(int64_t count, std::byte* to, BlockAt block_at) const {
    if (places_.empty()) return copy_pieces(count, block_bytes_, to, block_at);
    const int64_t width = std::ssize(places_);
    for (int64_t i = 0; i < count; ++i) {
      copy_pieces(width, block_bytes_ / width, to + i * block_bytes_,
                  [block = block_at(i), at = places_.data()](int64_t k) { return block + at[k]; });
    }
  }

  const std::byte* data_;
  int64_t row_stride_;  // In bytes, as all here.
  int64_t block_bytes_;
  Entries picks_;
  const int64_t* offsets_ = nullptr;
  std::span<const int64_t> places_;  // Of a block's elements, unless they are contiguous.
};

/// Covers [begin, end) with the tallest tiles that fit, and ends with one that is padded by less
/// than the shortest.
/// Calls `body(tile, first, count)`.
template <typename Body>
void for_each_tile(const Tiles& tiles, int64_t begin, int64_t end, const Body& body) {
  constexpr int64_t kTallestPadded = 8;  // Times the shortest, since padding means a copy.
  for (const Tile& tile : tiles) {
    for (; end - begin >= tile.rows; begin += tile.rows) body(tile, begin, tile.rows);
    if (begin == end) return;
    const int64_t padding = tile.rows - (end - begin);
    if (padding < tiles.back().rows && tile.rows <= kTallestPadded * tiles.back().rows)
      return body(tile, begin, end - begin);
  }
}

/// Float sums start from -0, which alone leaves every addend as it is.
void clear_sums(DType dtype, int64_t count, void* sums) {
  if (dtype == DType::F32) {
    std::fill_n(static_cast<float*>(sums), count, -0.0F);
  } else if (dtype == DType::F64) {
    std::fill_n(static_cast<double*>(sums), count, -0.0);
  } else {
    std::fill_n(static_cast<std::byte*>(sums), count * byte_size(dtype), std::byte{0});
  }
}

/// Reads the sums of the source's duplicates.
Reader sum_duplicates(const Source& source, Workspace& workspace) {
  const Selection& selection = source.selection;
  const Reader blocks(source.values, selection.summed, nullptr, workspace);
  const DType dtype = source.values.element.dtype;
  const int64_t width = blocks.block_bytes() / byte_size(dtype);
  const int64_t sum_bytes = width * byte_size(sum_dtype(dtype));
  // Padding goes to bins that nothing reads: several, so that its additions need not take turns.
  const int64_t spare = width <= 8 ? 8 : 1;
  // A power of two, so that few sizes are ever planned for. The rest are never touched.
  const auto bin_count =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(selection.bin_count + spare)));
  auto* sums = workspace.take<std::byte>(bin_count * sum_bytes);
  if (width == 0) return {sums, 0, selection.picks};
  clear_sums(sum_dtype(dtype), (selection.bin_count + spare) * width, sums);

  const std::shared_ptr<const Tiles> tiles = sum_kernels(dtype, width, bin_count);
  auto* buffer = workspace.take<std::byte>(tiles->front().rows * blocks.block_bytes());
  for_each_tile(
      *tiles, 0, selection.summed_count, [&](const Tile& tile, int64_t at, int64_t count) {
        auto* bins = const_cast<Entry*>(selection.bins + at);
        if (count < tile.rows) {
          auto* padded = workspace.take<Entry>(tile.rows);
          std::copy_n(bins, count, padded);
          for (int64_t i = count; i < tile.rows; ++i)
            padded[i] = static_cast<Entry>(selection.bin_count + (i & (spare - 1)));
          bins = padded;
        }
        const std::array<void*, 3> arguments{blocks.tile(at, count, tile.rows, buffer), bins, sums};
        tile.kernel.run({arguments, {}}, one_thread());
      });
  return {sums, sum_bytes, selection.picks};
}

}  // namespace

void compute_values(std::span<const Source> sources, const ResultSpec& result, void* values,
                    Workspace& workspace, Threads& threads) {
  const int64_t width = element_count(result.block);
  if (result.count == 0 || width == 0) return;

  std::array<std::optional<Reader>, 2> readers;
  std::array<Factor, 2> factors;
  Loads loads{};
  for (size_t s = 0; s < sources.size(); ++s) {
    const Dense& blocks = sources[s].values;
    factors[s] = {blocks.element, {blocks.sizes.begin() + 1, blocks.sizes.end()}};
    loads[s] = sources[s].selection.summed_count * element_count(factors[s].block);
  }
  run_sides(loads, threads, [&](size_t s) {
    if (s == sources.size()) return;
    const Source& source = sources[s];
    factors[s].is_summed = source.selection.bins != nullptr;
    readers[s] = factors[s].is_summed
                     ? sum_duplicates(source, workspace)
                     : Reader(source.values, source.selection.picks, source.offsets, workspace);
    // The first factor gives the product its rows.
    factors[s].is_uniform = s > 0 && readers[s]->is_uniform();
    factors[s].is_scalar = source.is_scalar;
  });

  const std::shared_ptr<const Tiles> tiles =
      product_kernels(std::span(factors).first(sources.size()), result.element, result.block);
  const int64_t tallest = tiles->front().rows;
  const int64_t block_bytes = width * result.element.bytes();
  // Tasks begin on whole tiles, so that a row meets the same kernel at any thread count.
  const int64_t strips = ceil_div(result.count, tallest);
  const auto tasks =
      static_cast<int>(std::min<int64_t>(tasks_for(result.count * width, threads), strips));
  run_tasks(tasks, threads, [&](int task) {
    std::array<std::byte*, 2> buffers{};
    std::array<void*, 2> arguments{};
    for (size_t s = 0; s < sources.size(); ++s) {
      const int64_t rows = factors[s].is_uniform ? 1 : tallest;
      buffers[s] = workspace.take<std::byte>(rows * readers[s]->block_bytes());
      if (factors[s].is_uniform) arguments[s] = readers[s]->tile(0, 1, 1, buffers[s]);
    }
    const int64_t begin = share_begin(strips, task, tasks) * tallest;
    const int64_t end = std::min(share_begin(strips, task + 1, tasks) * tallest, result.count);
    for_each_tile(*tiles, begin, end, [&](const Tile& tile, int64_t at, int64_t count) {
      for (size_t s = 0; s < sources.size(); ++s) {
        if (!factors[s].is_uniform)
          arguments[s] = readers[s]->tile(at, count, tile.rows, buffers[s]);
      }
      void* const home = static_cast<std::byte*>(values) + at * block_bytes;
      void* const to =
          count == tile.rows ? home : workspace.take<std::byte>(tile.rows * block_bytes);
      tile.kernel.run({std::span(arguments).first(sources.size()), {&to, 1}},
                      tasks == 1 ? threads : one_thread());
      if (to != home) std::memcpy(home, to, static_cast<size_t>(count * block_bytes));
    });
  });
}

void pick_blocks(const void* from, const Entry* picks, int64_t count, int64_t bytes, void* to) {
  if (bytes > 0) Reader(from, bytes, {picks}).tile(0, count, count, static_cast<std::byte*>(to));
}

}  // namespace spotweld::sparse
