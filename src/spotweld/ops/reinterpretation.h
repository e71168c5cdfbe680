// Views of a tensor's bytes as another dtype.
#pragma once
#include "spotweld/ops/op_call.h"

namespace spotweld::ops {

/// `x.view(dtype)`. It sees every write to `x`, and the host makes any write through it.
Tensor reinterpreted(const Tensor& x, DType dtype);

/// Leaves a call that writes to the host, if it takes some memory both as it is and as another
/// dtype. Its own checks for overlap would not see that.
void require_one_reading(const Frame& frame, const Call& call);

}  // namespace spotweld::ops
