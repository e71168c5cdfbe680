#pragma once
#include <string>

#include "spotweld/explain/flow.h"

namespace spotweld::explain {

/// SVG with a box for each step, in order. Under a box are the tensors that it writes, each with
/// its shape, why it passes through memory, and a wire to its readers. Repeated layers are drawn
/// once.
std::string draw(const Flow& flow);

}  // namespace spotweld::explain
