// Ops on the numbers of a program that has no host to compute them. They run while it is planned.
#pragma once
#include <string_view>

namespace spotweld::ops {

/// (str question, Tensor x, int? dim) -> its "size", "stride", "numel" or "storage_offset".
constexpr std::string_view kMeasureOp = "measure";

/// (str function, Scalar a, Scalar? b, Scalar? c) -> what Python's function of that name gives.
constexpr std::string_view kNumberOp = "number";
bool is_number_function(std::string_view function);

/// (Scalar condition, str message, Scalar? shown) -> (). Refuses the sizes if it is false.
constexpr std::string_view kRequireOp = "require";

}  // namespace spotweld::ops
