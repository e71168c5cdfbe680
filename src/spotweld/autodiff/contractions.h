#pragma once
#include "spotweld/autodiff/transposes.h"
#include "spotweld/ir/contraction.h"

namespace spotweld::autodiff {

/// The transpose of a contraction as a linear map of one operand, which has the sizes `source` and
/// is read through `map`. `grad` has the result's sizes. It is made of contractions, even where
/// windows overlap, so it is also the transposed convolution.
Box transpose_contraction(const prim::View& map, const Dims& source, const Factor& other,
                          const Dims& loops, Value grad);

}  // namespace spotweld::autodiff
