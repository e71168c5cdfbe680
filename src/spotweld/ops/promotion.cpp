#include "spotweld/ops/promotion.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

namespace spotweld::ops {
namespace {

enum class Kind : uint8_t { Bool, Integer, Float };

Kind kind_of(DType dtype) {
  if (dtype == DType::Bool) return Kind::Bool;
  return is_float(dtype) ? Kind::Float : Kind::Integer;
}

bool is_taken(DType dtype, Takes takes) {
  switch (takes) {
    case Takes::Numbers: return dtype != DType::Bool;
    case Takes::Floats: return is_float(dtype);
    case Takes::Integers: return is_integer(dtype);
    case Takes::Bits: return !is_float(dtype);
    case Takes::All:
    case Takes::AsFloat: break;
  }
  return true;
}

bool fits(Scalar number, DType dtype) {
  const double value = number.as_double();
  if (dtype == DType::Bool) return true;
  if (is_float(dtype)) return !std::isfinite(value) || std::abs(value) <= largest_finite(dtype);
  return value >= Scalar::lowest(dtype).as_double() && value <= Scalar::highest(dtype).as_double();
}

}  // namespace

void require_dtype(DType dtype, Takes takes) {
  if (!is_taken(dtype, takes)) {
    fail(ErrorKind::NotImplemented, "not implemented for {} tensors", name_of(dtype));
  }
}

DType promote(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == DType::U8 && b == DType::I8) return DType::I16;
  if (a == DType::F16 && b == DType::BF16) return DType::F32;
  return b;
}

DType common_dtype(const std::vector<Tensor>& operands, DType default_dtype) {
  std::array<std::optional<DType>, 3> tiers;  // With dimensions, 0-d, numbers.
  for (const Tensor& operand : operands) {
    const DType dtype =
        operand.is_number() && is_float(operand.dtype()) ? default_dtype : operand.dtype();
    auto& tier = tiers.at(operand.is_number() ? 2 : (operand.rank() == 0 ? 1 : 0));
    tier = promote(tier.value_or(dtype), dtype);
  }
  DType common = DType::Bool;
  for (const auto& tier : tiers) {
    if (tier && kind_of(*tier) > kind_of(common)) common = *tier;
  }
  return common;
}

bool can_store(DType result, DType destination) { return kind_of(result) <= kind_of(destination); }

double largest_finite(DType dtype) {
  switch (dtype) {
    case DType::F16: return 65504;
    case DType::BF16: return 0x1.fep127;
    case DType::F32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

Scalar checked_cast(Scalar number, DType dtype) {
  if (!fits(number, dtype)) {
    fail(ErrorKind::Unsupported, "the value {} is out of range for {}", to_string(number),
         name_of(dtype));
  }
  return number.to(dtype);
}

}  // namespace spotweld::ops
