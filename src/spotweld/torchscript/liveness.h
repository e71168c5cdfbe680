#pragma once
#include "spotweld/torchscript/code.h"

namespace spotweld::torchscript {

/// Fills in the lists of dead registers, so that each is cleared on every path as soon as nothing
/// can read it. A tensor that no register holds when a trace runs is never stored.
void mark_dead_registers(Body& body, int register_count);

}  // namespace spotweld::torchscript
