#pragma once
#include "spotweld/ops/program.h"

namespace spotweld::api {

/// Refuses a call of a known op whose operands are not those of its schema, in number and kind.
/// PyTorch does this for the other hosts, so the ops count on it: they find some operands from the
/// end, and read a missing flag as false.
void require_schema(const Call& call);

}  // namespace spotweld::api
