// Turns questions about addresses into index maps.
#pragma once
#include <optional>

#include "spotweld/ir/graph.h"

namespace spotweld::ops {

/// A value, and where in a storage its elements lie. The layout is nested and not empty.
struct Patch {
  Layout layout;
  Value value;
};

/// Whether each stride steps over everything that the smaller ones reach. Then no two elements
/// share an address, and division finds the element at an address.
bool is_nested(const Layout& layout);

/// These two may answer false when the truth is hard to see.
bool are_disjoint(const Layout& a, const Layout& b);
bool covers(const Layout& outer, const Layout& inner);

/// The elements at `layout`, which the patch covers.
Value extract(const Patch& patch, const Layout& layout);

/// `under` holds the elements at `layout`. Replaces those that the patch has too.
Value overlay(Value under, const Layout& layout, const Patch& patch);

}  // namespace spotweld::ops
