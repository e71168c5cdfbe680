// The elements that index tensors name, for the ops that read there and those that add there.
// Every index is checked.
#pragma once
#include <optional>
#include <vector>

#include "spotweld/ops/op_call.h"

namespace spotweld::ops {

/// A tensor's worth of another's elements.
struct Selection {
  Dims sizes;
  /// For each dimension of the other tensor, positions that broadcast to `sizes`.
  std::vector<Value> where;
  /// Which of those are in range, if the others must be masked.
  std::optional<Value> is_valid = {};

  Value read(Value source) const;
  /// `base`, with each of `values` added to the element that it selects.
  Value add_to(Value base, Value values) const;
  /// The same, with each in place of that element.
  Value assign_to(Value base, Value values) const;
  /// If these are elements of a View: the same ones in its operand, which has these sizes.
  Selection through(const prim::View& map, const Dims& operand) const;
};

/// The positions that are `index` along `dim`, and each element's own along the other dimensions.
std::vector<Value> positions_with(Value index, size_t dim);

/// A 0-d tensor counts as a vector of one element.
Tensor at_least_vector(const Tensor& x);

void require_index_dtype(const Tensor& index, ErrorKind kind = ErrorKind::Runtime);

/// As index_select: the dimensions of `index` replace `dim`. One out of range raises `kind`.
Selection select_slices(const OpCall& op, const Tensor& source, size_t dim, const Tensor& index,
                        ErrorKind kind);

/// As gather: each index replaces its own position along `dim`.
Selection select_along(const OpCall& op, const Tensor& source, size_t dim, const Tensor& index);

struct IndexedSelection : Selection {
  Dims strides;  ///< Of eager's result.
};

/// As `x[i, :, j]`, for integer indices.
IndexedSelection select_indexed(const OpCall& op, const Tensor& x,
                                const std::vector<std::optional<Tensor>>& given);

/// For the schemas that start (self, mask, indices). An index out of range moves to the nearest
/// end, since the mask is expected to hide it.
Selection select_under_mask(const OpCall& op);

}  // namespace spotweld::ops
