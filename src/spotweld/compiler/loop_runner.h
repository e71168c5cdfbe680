#pragma once
#include <memory>

#include "spotweld/ir/graph.h"
#include "spotweld/kernel/target.h"
#include "spotweld/support/options.h"

namespace spotweld {

/// Compiles the body of a Loop, and runs its plan once for each step. Null if the target's plans do
/// not run on this process's threads.
std::unique_ptr<Callee> make_loop_runner(const Graph& graph, const Node& node, Target& target,
                                         const Options& options);

}  // namespace spotweld
