#include "spotweld/sparse/coo/operands.h"

#include <algorithm>

#include "spotweld/ir/builder.h"
#include "spotweld/support/error.h"

namespace spotweld::sparse {
namespace {

Weight weight_of(size_t rank) { return rank == 0 ? Weight::ZeroDim : Weight::Dimensioned; }

size_t rank_of(const Coo& x) { return x.pattern.sizes.size() + x.values.sizes.size() - 1; }

void check_sparse_dimensions(const Coo& x, const Coo& y) {
  const Dims& left = x.pattern.sizes;
  const Dims& right = y.pattern.sizes;
  if (left == right && rank_of(x) == rank_of(y)) return;
  const std::string shapes = fmt::format("cannot multiply sparse tensors of shapes {} and {}",
                                         to_string(x.sizes()), to_string(y.sizes()));
  if (rank_of(x) != rank_of(y)) {
    fail(ErrorKind::Runtime, "{}: the left has {} dimensions and the right has {}", shapes,
         rank_of(x), rank_of(y));
  }
  if (left.size() != right.size()) {
    fail(ErrorKind::Runtime, "{}: the left has {} sparse dimensions and the right has {}", shapes,
         left.size(), right.size());
  }
  const auto d = static_cast<size_t>(std::ranges::mismatch(left, right).in1 - left.begin());
  fail(ErrorKind::Runtime,
       "{}: sparse dimension {} is {} on the left and {} on the right. Only dense dimensions "
       "broadcast.",
       shapes, d, left[d], right[d]);
}

/// A result of these sizes, with no entries yet.
ResultSpec spec_for(const Dims& sizes, size_t block_rank, Element element) {
  checked_count(sizes);
  const auto* split = sizes.end() - block_rank;
  return {{sizes.begin(), split}, {split, sizes.end()}, 0, element};
}

Dims index_of(const Pattern& pattern, int64_t entry) {
  Dims index;
  for (size_t d = 0; d < pattern.sizes.size(); ++d) index.push_back(pattern.index(d, entry));
  return index;
}

}  // namespace

void check_sizes(const Coo& x, std::string_view name) {
  if (x.values.sizes.empty() || x.values.sizes[0] != x.pattern.count) {
    fail(ErrorKind::Runtime, "{} has {} entries, but values of shape {}", name, x.pattern.count,
         to_string(x.values.sizes));
  }
  checked_count(x.sizes());
}

void check_count(const Pattern& pattern, std::string_view name) {
  if (pattern.count > kMostEntries) {
    fail(ErrorKind::Unsupported, "{} has {} entries, and the limit is {}", name, pattern.count,
         kMostEntries);
  }
}

void report_first_fault(const Pattern& pattern, std::string_view name) {
  Dims previous;
  for (int64_t entry = 0; entry < pattern.count; ++entry) {
    const Dims index = index_of(pattern, entry);
    for (size_t d = 0; d < index.size(); ++d) {
      if (index[d] >= 0 && index[d] < pattern.sizes[d]) continue;
      fail(ErrorKind::Runtime,
           "entry {} of {} has index {}, which is out of range in dimension {} of size {}", entry,
           name, to_string(index), d, pattern.sizes[d]);
    }
    if (pattern.is_coalesced && entry > 0 &&
        !std::ranges::lexicographical_compare(previous, index)) {
      fail(ErrorKind::Runtime,
           "{} is marked as coalesced, but its entry {} has index {}, which does not come after "
           "{}. Build it without that mark.",
           name, entry, to_string(index), to_string(previous));
    }
    previous = index;
  }
  fail(ErrorKind::Runtime, "the indices of {} changed while they were read", name);
}

bool is_scalar_for(const Coo& y, const Coo& x) { return rank_of(y) == 0 && rank_of(x) > 0; }

Element product_element(const Coo& x, const Dense& y) {
  return promote(x.values.element, weight_of(rank_of(x)), y.element, weight_of(y.sizes.size()));
}

Element product_element(const Coo& x, const Number& y) {
  Element natural = y.value.element;
  if (is_float(natural.dtype)) natural.dtype = y.default_float;
  return promote(x.values.element, weight_of(rank_of(x)), natural, Weight::Number);
}

ResultSpec product_spec(const Coo& x, const Coo& y) {
  check_sparse_dimensions(x, y);
  const Element element =
      promote(x.values.element, Weight::Dimensioned, y.values.element, Weight::Dimensioned);
  return spec_for(broadcast_sizes(x.sizes(), y.sizes()), x.values.sizes.size() - 1, element);
}

ResultSpec product_spec(const Coo& x, const Dense& y, Element element) {
  return spec_for(broadcast_sizes(x.sizes(), y.sizes), x.values.sizes.size() - 1, element);
}

void check_blocks_at(const Coo& x, const Pattern& where, const Dims& block) {
  check_sizes(x, kSparseOperand);
  const Dims own = x.block();
  if (where.sizes != x.pattern.sizes || block.size() != own.size() ||
      broadcast_sizes(block, own) != own) {
    fail(ErrorKind::Runtime, "a tensor of shape {} has no blocks {} at indices into {}",
         to_string(x.sizes()), to_string(block), to_string(where.sizes));
  }
}

int64_t value_bytes(const ResultSpec& spec) {
  return checked_count({spec.count, checked_count(spec.block), spec.element.bytes()});
}

DenseBlocks::DenseBlocks(const Dense& y, const ResultSpec& result)
    : first{y.element, y.data, {1}, {0}, y.is_on_host} {
  const size_t rank = result.sparse_sizes.size() + result.block.size();
  for (size_t d = 0, added = rank - y.sizes.size(); d < rank; ++d) {
    const int64_t size = d < added ? 1 : y.sizes[d - added];
    const int64_t stride = size == 1 ? 0 : y.strides[d - added];
    if (d < result.sparse_sizes.size()) {
      sparse_strides.push_back(stride);
    } else {
      first.sizes.push_back(size);
      first.strides.push_back(stride);
    }
  }
}

bool DenseBlocks::is_uniform() const {
  return std::ranges::count(sparse_strides, 0) == std::ssize(sparse_strides);
}

Dims repeats_of(const Dims& from, const Dims& to, int64_t count) {
  const size_t added = to.size() - from.size();
  Dims repeats = to;
  for (size_t d = added; d < to.size(); ++d) repeats[d] = from[d - added] == to[d] ? 1 : to[d];
  const int64_t copies = checked_count(repeats);
  if (count > 0 && copies > kMostEntries / count) {
    fail(ErrorKind::Runtime,
         "broadcasting sparse dimensions {} to {} makes {} copies of {} entries, and the limit is "
         "{} entries",
         to_string(from), to_string(to), copies, count, kMostEntries);
  }
  return repeats;
}

}  // namespace spotweld::sparse
