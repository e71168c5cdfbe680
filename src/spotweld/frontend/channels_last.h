// Keeps stacks of convolutions channels-last inside a graph. The host's library computes in that
// layout, and would otherwise convert into it and back around every call.
#pragma once
#include <cstdint>
#include <span>
#include <vector>

#include "spotweld/ops/program.h"
#include "spotweld/support/layout.h"

namespace spotweld {

enum class LayoutRole : uint8_t {
  Fixed,        ///< May notice strides, so it must get eager's.
  Follows,      ///< Ours: takes any layout, and in eager gives a contiguous batch of images.
  Convolution,  ///< Takes any layout, and in eager gives a contiguous batch of images.
};

/// Nodes are named by their position in program order.
struct LayoutFacts {
  LayoutRole role = LayoutRole::Fixed;
  std::vector<int> inputs = {};
  int returns = -1;  ///< The input that an in-place op hands back.
};

/// From node `before` on, one contiguous copy takes the place of a tensor, under all its `names`.
struct Restoration {
  int before;
  std::vector<int> names;

  bool operator==(const Restoration&) const = default;
};

struct LayoutPlan {
  std::vector<int> convolutions;  ///< Those whose operands are made channels-last.
  std::vector<Restoration> restorations;
};

/// Converts each convolution that is linked to another. No Fixed node sees a changed tensor, or a
/// view of one, so the program cannot tell.
LayoutPlan plan_channels_last(std::span<const LayoutFacts> nodes);

/// The weight of a channels-last convolution is converted on each call. That can cost more than the
/// images save, in a network's last layers and for small batches. For some dtypes and groups the
/// host's channels-last convolution is itself the slower one.
bool is_channels_last_worthwhile(DType dtype, const Dims& input, const Dims& weight,
                                 const Dims& output);

/// Whether a program's values, or its success, can depend on its arguments' strides.
bool notices_strides(const Program& program);

}  // namespace spotweld
