#pragma once
#include <optional>

#include "spotweld/ir/graph.h"

namespace spotweld::ops {

/// A 3 by 3 convolution of stride 1 in fewer multiplications, if that is likely to be faster. It
/// takes [batch, channel, y, x] and [filter, channel, 3, 3], and gives [batch, y, x, filter].
/// `padding` is for each side of y and then of x.
///
/// Each square of the image and each filter is transformed, so that the convolution of the two is
/// an elementwise product. The transforms are contractions too.
std::optional<Value> winograd(Value images, Value filters, const std::array<int64_t, 4>& padding,
                              bool are_filters_frozen);

}  // namespace spotweld::ops
