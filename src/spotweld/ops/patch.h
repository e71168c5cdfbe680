// Turns questions about addresses into index maps.
#pragma once
#include <optional>

#include "spotweld/ir/graph.h"

namespace spotweld::ops {

/// A value, and where in a storage its elements lie. The layout is nested and not empty.
struct Patch {
  Layout layout;
  Value value;
  int origin = -1;  ///< The op that wrote it.
};

/// These two may answer false when the truth is hard to see.
bool are_disjoint(const Layout& a, const Layout& b);
bool covers(const Layout& outer, const Layout& inner);

/// The elements at `layout`, which the patch covers.
Value extract(const Patch& patch, const Layout& layout);

/// The view of `outer`'s dimensions that gives the elements at `inner`, if there is one.
std::optional<prim::View> view_within(const Layout& outer, const Layout& inner);

/// The same elements as `outer`, which covers `inner`, with as many dimensions joined as it takes
/// for `inner` to be a view of them.
Layout joined_for(const Layout& outer, const Layout& inner);

/// The positions in `outer` of the elements at `where` in `joined`, which `joined_for` gave for it.
std::vector<Value> unravel(const Layout& joined, const std::vector<Value>& where,
                           const Layout& outer);

/// Whether `inner` is a range along each dimension of `outer`.
bool is_box(const Layout& outer, const Layout& inner);

/// `under` holds the elements at `layout`. Replaces those that the patch has too.
Value overlay(Value under, const Layout& layout, const Patch& patch);

}  // namespace spotweld::ops
