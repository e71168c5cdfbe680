// Elementwise products of sparse tensors in coordinate form. docs/sparse.md has their rules.
#pragma once
#include <memory>

#include "spotweld/target.h"
#include "spotweld/tensor.h"

namespace spotweld::cxx::sparse {

/// One that the caller makes borrows its memory. A result owns it, together with its copies.
class SPOTWELD_API Coo {
 public:
  /// `indices` is i64[sparse dimensions, entries], and `values` is [entries, dense dimensions...].
  /// Entries at one index add up. `is_coalesced` claims that they are sorted and distinct, which
  /// saves time, and is checked on every use.
  Coo(Dims sizes, Tensor indices, Tensor values, bool is_coalesced = false);

  const Dims& sizes() const { return sizes_; }
  const Tensor& indices() const { return indices_; }
  const Tensor& values() const { return values_; }
  bool is_coalesced() const { return is_coalesced_; }

 private:
  friend struct api::Access;

  Dims sizes_;
  Tensor indices_;
  Tensor values_;
  bool is_coalesced_;
  std::shared_ptr<const void> memory_;
};

// Results are coalesced and contiguous.

/// Where both store an index. Only dense dimensions broadcast.
SPOTWELD_API Coo mul(const Coo& x, const Coo& y, const Target& target = Target::cpu());
/// Where `x` stores an index. All dimensions broadcast.
SPOTWELD_API Coo mul(const Coo& x, const Tensor& y, const Target& target = Target::cpu());
SPOTWELD_API Coo coalesce(const Coo& x, const Target& target = Target::cpu());

}  // namespace spotweld::cxx::sparse
