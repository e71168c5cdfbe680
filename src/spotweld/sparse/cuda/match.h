// Finds which entries meet, on a GPU. Nothing here sees a value.
#pragma once
#include <array>
#include <memory>
#include <span>

#include "spotweld/cuda/queue.h"
#include "spotweld/sparse/coo/tensor.h"
#include "spotweld/sparse/cuda/arguments.h"

namespace spotweld::sparse::gpu {

/// Where one operand's entries go, as one of two arrays. Each is padded to a length that kernels
/// are planned for.
struct Routing {
  /// For each of `bin_rows` entries, its row of the result. The result's `rows` if it has none.
  const int32_t* bins = nullptr;
  int64_t bin_rows = 0;
  /// For each row of the result, how many elements from the first one its block lies.
  const int64_t* offsets = nullptr;
};

/// What `Match::place` is to work out for one operand.
struct Request {
  int64_t bin_rows = 0;  ///< Asks for so many bins, unless it is 0.
  /// Otherwise entry e has the offset e % period * row_stride, and no index may repeat.
  int64_t period = 1;
  int64_t row_stride = 0;
};

struct Placed {
  std::array<Routing, 2> sides;
  Routing dense;
  std::shared_ptr<void> memory;
};

/// The indices that one or two patterns all have.
class Match {
 public:
  /// The patterns have the same sizes. Waits for the queue, and throws if one is invalid.
  Match(std::span<const Pattern> patterns, cuda::StreamQueue& queue);

  int64_t count() const { return outcome_.count; }
  /// If not, no two of the operand's entries go to one entry of the result.
  bool has_duplicates(size_t side) const { return (outcome_.flags & kHasDuplicates << side) != 0; }

  /// Writes the result's contiguous `indices`, unless that is null, and places the operands in a
  /// result of `rows` rows. With `dense_strides`, it places a dense operand too.
  Placed place(std::span<const Request> requests, int64_t rows, int64_t* indices,
               const Dims* dense_strides = nullptr) const;

 private:
  void run_in_grids();

  cuda::StreamQueue& queue_;
  Matching matching_{};
  Outcome outcome_{};
  std::shared_ptr<void> memory_;
};

/// Throws Unsupported if kernels cannot take so many sparse dimensions.
void check_dimensions(const Dims& sparse_sizes);

}  // namespace spotweld::sparse::gpu
