// TorchScript's numbers for dtypes.
#pragma once
#include <array>
#include <cstdint>

#include "spotweld/support/dtype.h"

namespace spotweld::torchscript {

/// In the order of DType.
inline constexpr std::array<int64_t, 10> kDTypeCodes{11, 0, 1, 2, 3, 4, 5, 15, 6, 7};

constexpr int64_t code_of(DType dtype) { return kDTypeCodes.at(static_cast<size_t>(dtype)); }

}  // namespace spotweld::torchscript
