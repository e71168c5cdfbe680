// The forms of ops that write their results to given tensors, as in `torch.add(x, y, out=z)`. They
// have no entries: the op's own gives the values, and one rule stores them.
#pragma once
#include <span>
#include <string>
#include <string_view>

#include "spotweld/ops/table.h"

namespace spotweld::ops {

/// The op of the table that has the parameters of this schema, but for the tensors to write to.
/// Empty if there is none. See Call::functional.
std::string functional_form_of(std::string_view op, std::string_view schema);

/// The call that gives an `out=` form's values.
Call functional_call(const Call& call);

/// Stores those values, and returns the tensors that now hold them. Whatever eager's ops do not all
/// treat alike is left to the host: resizing, and most casts, overlaps and strides.
Results store_in_outs(const Frame& frame, const OpCall& op, const std::vector<Tensor>& results);

/// The operands that a call may overwrite.
std::span<const Operand> destinations_of(const Call& call);

/// The entry that gives a call's values, or null.
const Op* entry_of(const Call& call);

}  // namespace spotweld::ops
