// The strides that eager PyTorch gives to new tensors and to views.
#pragma once
#include <optional>
#include <vector>

#include "spotweld/ops/program.h"
#include "spotweld/support/layout.h"

namespace spotweld::ops {

/// These two ignore the strides of dimensions of size 1.
bool is_contiguous(const Layout& layout, MemoryFormat format = MemoryFormat::Contiguous);
/// Whether the elements fill a block of memory, in any order of dimensions.
bool is_dense(const Layout& layout);

/// Channels-last if the strides look so, gaps or not; otherwise contiguous.
MemoryFormat suggested_format(const Layout& layout);

/// For any format but Preserve.
Dims format_strides(const Dims& sizes, MemoryFormat format);

/// The strides of a copy of `source`.
Dims copy_strides(const Layout& source, MemoryFormat format = MemoryFormat::Preserve);

/// The strides of an elementwise result. Earlier operands have the first say on the order.
Dims elementwise_strides(const Dims& sizes, const std::vector<Layout>& operands);

/// Repeats elements with zero strides, to reach `sizes`. A size of -1 keeps the dimension.
Layout expanded(const Layout& layout, const Dims& sizes);

}  // namespace spotweld::ops
