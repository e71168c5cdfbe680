// What operands must satisfy, and the form of their product, on any device.
#pragma once
#include <array>
#include <cstdint>
#include <limits>
#include <string_view>

#include "spotweld/sparse/coo/tensor.h"

namespace spotweld::sparse {

/// Kernels read the number of an entry as an i32.
constexpr int64_t kMostEntries = std::numeric_limits<int32_t>::max();

/// What errors call the operands.
constexpr std::array<std::string_view, 2> kOperandNames{"the left operand", "the right operand"};
constexpr std::string_view kSparseOperand = "the sparse operand";

/// Checks all but the indices.
void check_sizes(const Coo& x, std::string_view name);
void check_count(const Pattern& pattern, std::string_view name);

/// Throws for the first entry that is out of range, or out of order in a coalesced pattern. The
/// indices are in the CPU's memory.
[[noreturn]] void report_first_fault(const Pattern& pattern, std::string_view name);

/// Whether `y` has no dimensions and `x` has some.
bool is_scalar_for(const Coo& y, const Coo& x);

Element product_element(const Coo& x, const Dense& y);
Element product_element(const Coo& x, const Number& y);

/// A product with no entries yet. Throws if the shapes do not go together.
ResultSpec product_spec(const Coo& x, const Coo& y);
ResultSpec product_spec(const Coo& x, const Dense& y, Element element);

/// Throws unless `blocks_at` can serve these.
void check_blocks_at(const Coo& x, const Pattern& where, const Dims& block);

/// The bytes of a result's values. Throws if they overflow.
int64_t value_bytes(const ResultSpec& spec);

/// A dense operand as one block for each index of a result.
struct DenseBlocks {
  DenseBlocks(const Dense& y, const ResultSpec& result);

  /// Whether one block serves all indices.
  bool is_uniform() const;

  Dense first;          ///< As [1, block...], with rows that are 0 apart.
  Dims sparse_strides;  ///< How far each sparse dimension moves a block.
};

/// How many copies of an entry each dimension makes when `from` is broadcast to `to`. Throws if
/// `count` entries would become too many.
Dims repeats_of(const Dims& from, const Dims& to, int64_t count);

}  // namespace spotweld::sparse
