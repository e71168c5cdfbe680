// A matrix product is no primitive. It is a sum of products of two views, so the interpreter and
// graph text need know nothing of it, and it is found again by that shape.
#pragma once
#include <optional>
#include <set>

#include "spotweld/ir/graph.h"

namespace spotweld::api {

/// [batch..., m, k] and [batch..., k, n].
struct Factors {
  Value left;
  Value right;

  /// [batch..., m, n]
  Dims product_sizes() const;
};

/// Its gradients are products too.
Value product(Value left, Value right);

/// The factors, if this node is the sum that `product` makes, and has terms.
std::optional<Factors> as_product(Value sum);

/// A value as a strided view of another, once that is in memory.
struct Located {
  Value base;
  Layout base_layout;
  Layout layout;

  /// Stored by itself, contiguously.
  static Located alone(Value value);
};

/// Looks through views and reshapes, but not through the nodes that are `stored` anyway. So a
/// transpose or a slice costs no copy.
Located locate(Value value, const std::set<NodeId>& stored = {});

}  // namespace spotweld::api
