#pragma once
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "spotweld/kernel/target.h"
#include "spotweld/ops/typed_call.h"
#include "spotweld/support/options.h"

namespace spotweld {

/// A call that the target runs, by its number in the graph.
struct ProvidedCall {
  std::unique_ptr<Callee> callee;
  TypedCall call;
};

/// Offers the target these calls, and then each matrix product that is still needed. Each that it
/// takes is added to `provided`, and a Call node replaces its decomposition. Checks on data stay.
///
/// Each routine becomes a call too. Gives nothing if there is no call to make. Throws Unsupported
/// if it declines a call that `options` forbid decomposing.
std::optional<Graph> insert_opaque_calls(const Graph& graph, std::span<const Offer> offers,
                                         Target& target, const Options& options,
                                         std::vector<ProvidedCall>& provided);

}  // namespace spotweld
