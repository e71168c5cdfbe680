#include "global_memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "fault.h"

namespace emulator {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kMostBytes = size_t{8} << 30;

}  // namespace

void* GlobalMemory::allocate(size_t bytes, int device) {
  if (bytes == 0) fault(kInvalidValue, "an allocation of no bytes");
  // With room to spare, so that an overrun does not land in a neighbour.
  void* data = bytes > kMostBytes
                   ? nullptr
                   : std::aligned_alloc(kAlignment, (bytes / kAlignment + 2) * kAlignment);
  if (data == nullptr) fault(kOutOfMemory, "no room for {} bytes", bytes);
  std::memset(data, kPoison, bytes);
  const auto begin = reinterpret_cast<uintptr_t>(data);
  insert({begin, begin + bytes, device});
  ++allocations_;
  return data;
}

void GlobalMemory::free(uintptr_t address) {
  const Range* range = find(address);
  if (range == nullptr || range->begin != address || range->lent_at >= 0)
    fault(kInvalidValue, "freeing {:#x}, which is not an allocation", address);
  ranges_.erase(uintptr_t{range->end});
  std::free(reinterpret_cast<void*>(address));
  --allocations_;
}

void GlobalMemory::lend(Range range) {
  const Range* there = find(range.begin);
  if (range.begin < range.end && (there == nullptr || there->lent_at >= 0)) insert(range);
}

void GlobalMemory::insert(Range range) {
  auto other = ranges_.upper_bound(range.begin);
  while (other != ranges_.end() && other->second.begin < range.end) {
    if (other->second.lent_at == range.lent_at) {
      range.begin = std::min(range.begin, other->second.begin);
      range.end = std::max(range.end, other->second.end);
    }
    other = ranges_.erase(other);
  }
  ranges_.emplace(range.end, range);
}

void GlobalMemory::forget_lent() {
  std::erase_if(ranges_, [](const auto& entry) { return entry.second.lent_at >= 0; });
}

const Range* GlobalMemory::find(uintptr_t address) const {
  const auto next = ranges_.upper_bound(address);
  return next != ranges_.end() && next->second.begin <= address ? &next->second : nullptr;
}

const Range& GlobalMemory::check(uintptr_t address, size_t bytes, int device,
                                 const char* verb) const {
  const Range* range = find(address);
  if (range == nullptr || !range->holds(address, bytes))
    fault(kIllegalAddress, "{} {} bytes out of bounds, at {}", verb, bytes, whereabouts(address));
  if (range->device != device && range->device != kEveryDevice)
    fault(kIllegalAddress, "device {} {} memory of device {}", device, verb, range->device);
  return *range;
}

std::string GlobalMemory::whereabouts(uintptr_t address) const {
  const auto next = ranges_.upper_bound(address);
  const Range* nearest = next != ranges_.end() ? &next->second : nullptr;
  if (next != ranges_.begin() && (nearest == nullptr || nearest->begin > address)) {
    const Range& before = std::prev(next)->second;
    if (nearest == nullptr || address - before.end < nearest->begin - address) nearest = &before;
  }
  if (nearest == nullptr) return fmt::format("{:#x}", address);
  return fmt::format("{:#x}: offset {} in the nearest buffer, of {} bytes", address,
                     static_cast<intptr_t>(address - nearest->begin),
                     nearest->end - nearest->begin);
}

}  // namespace emulator
