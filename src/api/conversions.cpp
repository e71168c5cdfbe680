#include "api/conversions.h"

#include <algorithm>

namespace spotweld::api {
namespace {

template <cxx::DType kPublic, DType kCore>
constexpr bool kIsSame = static_cast<int>(kPublic) == static_cast<int>(kCore);
static_assert(kIsSame<cxx::DType::Bool, DType::Bool> && kIsSame<cxx::DType::I64, DType::I64> &&
              kIsSame<cxx::DType::BF16, DType::BF16> && kIsSame<cxx::DType::F64, DType::F64>);

}  // namespace

cxx::Error to_public(const Error& error) {
  using Kind = cxx::Error::Kind;
  switch (error.kind()) {
    case ErrorKind::Index: return {Kind::Index, error.what()};
    case ErrorKind::NotImplemented:
    case ErrorKind::Unsupported: return {Kind::Unsupported, error.what()};
    case ErrorKind::Internal: return {Kind::Internal, error.what()};
    default: return {Kind::Invalid, error.what()};
  }
}

DType to_core(cxx::DType dtype) {
  if (dtype > cxx::DType::F64) refuse("{} is not a dtype", static_cast<int>(dtype));
  return static_cast<DType>(dtype);
}

void require_valid(const cxx::Type& type) {
  to_core(type.dtype);
  int64_t count = 1;
  for (const int64_t size : type.sizes) {
    if (size < 0) refuse("{} has a negative size", to_string(type));
    if (size > kMostElements / count) refuse("{} has more than 2^48 elements", to_string(type));
    count *= std::max<int64_t>(size, 1);
  }
}

}  // namespace spotweld::api
