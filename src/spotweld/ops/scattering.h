// What the ops share that change their first operand, or a copy of it, at positions from data.
#pragma once
#include "spotweld/ops/selection.h"

namespace spotweld::ops {

inline bool is_in_place(const OpCall& op) { return op.name().ends_with('_'); }

/// Throws if the op is in place, and `source` shares elements with its first operand.
void require_no_overlap(const OpCall& op, const Tensor& source);

/// The op's result: its first operand with these contents, or else a new tensor.
Tensor finish(const OpCall& op, Value contents, const Dims& strides);

// These two are for the schemas that start (self, dim, index, source).

/// The part of the source that has an index, or all of it if there is none.
Tensor source_for(const OpCall& op, const Tensor& index);

/// The slices that ops such as index_add change. A bad index raises `kind`.
Selection select_for_source(const OpCall& op, ErrorKind kind);

}  // namespace spotweld::ops
