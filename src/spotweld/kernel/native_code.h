#pragma once
#include <cstdint>

#include "spotweld/kernel/target.h"

namespace spotweld {

/// Code that lies in this process's memory, where a sampling profiler will meet it.
class NativeCode : public Code {
 public:
  NativeCode(uintptr_t address, uint64_t bytes) : address(address), bytes(bytes) {}

  const uintptr_t address;
  const uint64_t bytes;
};

}  // namespace spotweld
