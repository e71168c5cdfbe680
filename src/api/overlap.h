#pragma once
#include <span>
#include <vector>

#include "spotweld/tensor.h"

namespace spotweld::api {

/// Throws if an output, or an input that is `written`, is const or may overlap another tensor.
/// Tensors may interleave, as the halves of a matrix's rows do.
void require_safe_writes(const std::vector<cxx::Tensor>& inputs, std::span<const int> written,
                         const std::vector<cxx::Tensor>& outputs);

}  // namespace spotweld::api
