#pragma once
#include <set>

#include "spotweld/ir/graph.h"

namespace spotweld {

/// Gives the Attention that a simplified Contract is, if it weights values by a softmax of scores
/// which come from another contraction.
///
///   contract(softmax(f(contract(q, k))), v)  ->  attention(f(contract(q, k)), v)
///
/// `f` is any elementwise work: a scale, a mask, a bias. A causal mask becomes a field of the node.
std::optional<Value> as_attention(Graph& graph, const Node& contraction);

/// The origins of the Attentions whose softmax is computed for another user too, as it is for a
/// backward pass. Those would do the work twice.
std::set<int> attention_with_shared_scores(const Graph& graph);

/// The dimension of an Attention along which only its values move.
size_t value_dim(const Node& attention);

}  // namespace spotweld
