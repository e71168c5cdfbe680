#pragma once
#include <string_view>

#include "spotweld/ops/table.h"

namespace spotweld::api {

/// (y, Tensor[] xs, Tensor? cotangent) -> Tensor[]
constexpr std::string_view kGrad = "grad";

/// The ops that any other host runs itself: gradients, matrix products and convolutions.
const ops::Table& own_ops();

/// Whether an op is made of matrix products.
bool is_product(std::string_view op);

}  // namespace spotweld::api
