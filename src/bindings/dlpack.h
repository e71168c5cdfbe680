// The part of DLPack's ABI (version 1) that borrows a tensor from Python. Distributions ship a
// header that predates the exchange table, so a test checks this one against PyTorch's.
#pragma once
#include <cstdint>

namespace spotweld::dlpack {

constexpr uint32_t kMajorVersion = 1;
constexpr int32_t kCpu = 1;
constexpr int32_t kCuda = 2;

enum class TypeCode : uint8_t { Int = 0, UInt = 1, Float = 2, BFloat = 4, Bool = 6 };

struct Descriptor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  TypeCode type_code;
  uint8_t type_bits;
  uint16_t type_lanes;
  const int64_t* sizes;
  const int64_t* strides;
  uint64_t byte_offset;
};

struct Owned {
  uint32_t major_version;
  uint32_t minor_version;
  void* owner;
  void (*release)(Owned* self);
  uint64_t flags;
  Descriptor tensor;
};

struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const void* previous;
  void (*allocate)();
  void (*export_owned)();
  /// Makes a Python tensor, which releases `owned`. Returns 0, or else sets a Python exception.
  int (*import_owned)(Owned* owned, void** object);
  /// Returns 0, or else sets a Python exception. `out` points into the object.
  int (*borrow)(void* object, Descriptor* out);
  /// The same. It gives a cudaStream_t.
  int (*current_stream)(int32_t device_type, int32_t device_id, void** out);
};

}  // namespace spotweld::dlpack
