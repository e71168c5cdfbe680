#include "spotweld/sparse/cpu/workspace.h"

#include <algorithm>
#include <bit>
#include <new>
#include <utility>

#include "spotweld/platform/memory.h"
#include "spotweld/support/error.h"
#include "spotweld/support/layout.h"

namespace spotweld::sparse {
namespace {

constexpr int64_t kLine = 64;
constexpr std::align_val_t kAlignment{kLine};

}  // namespace

void Workspace::Free::operator()(std::byte* data) const { operator delete(data, kAlignment); }

Workspace::Block& Workspace::kept() {
  thread_local Block block;
  return block;
}

int64_t Workspace::kept_bytes() { return kept().bytes; }

Workspace::Block Workspace::allocate(int64_t bytes) {
  void* data = operator new(static_cast<size_t>(bytes), kAlignment, std::nothrow);
  if (data == nullptr) return {};
  prefer_huge_pages(data, bytes);
  return {std::unique_ptr<std::byte, Free>(static_cast<std::byte*>(data)), bytes};
}

Workspace::Workspace() : main_(std::exchange(kept(), {})) {}

Workspace::~Workspace() {
  const int64_t wanted = std::min(used_ + overflow_bytes_, kMostKeptBytes);
  overflow_.clear();
  kept() = wanted <= main_.bytes
               ? std::move(main_)
               : allocate(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(wanted))));
}

void* Workspace::take_bytes(int64_t bytes) {
  bytes = round_up(bytes, kLine) + kLine;
  for (int64_t used = used_; bytes <= main_.bytes - used;) {
    if (used_.compare_exchange_weak(used, used + bytes)) return main_.data.get() + used;
  }
  const std::scoped_lock lock(mutex_);
  overflow_bytes_ += bytes;
  const Block& block = overflow_.emplace_back(allocate(bytes));
  if (!block.data) fail(ErrorKind::Runtime, "cannot allocate {} bytes of scratch memory", bytes);
  return block.data.get();
}

}  // namespace spotweld::sparse
