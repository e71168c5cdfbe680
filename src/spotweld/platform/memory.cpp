#include "spotweld/platform/memory.h"

#include <array>
#include <new>
#include <utility>

#include "spotweld/support/error.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace spotweld {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr int64_t kMostKeptBytes = int64_t{32} << 20;
constexpr int64_t kMostLastingBytes = int64_t{1} << 30;

struct Block {
  std::byte* data = nullptr;
  int64_t bytes = 0;
};

/// Blocks are taken and returned in nested order: a run's temporaries, those of a loop's
/// body, then a kernel's local memory.
struct KeptBlocks {
  std::array<Block, 3> blocks;
  size_t taken = 0;

  KeptBlocks() = default;
  KeptBlocks(const KeptBlocks&) = delete;
  KeptBlocks& operator=(const KeptBlocks&) = delete;
  ~KeptBlocks() {
    for (const Block& block : blocks) operator delete(block.data, kAlignment);
  }
};

thread_local KeptBlocks kept;

std::byte* allocate(int64_t bytes) {
  void* data = operator new(static_cast<size_t>(bytes), kAlignment, std::nothrow);
  if (data == nullptr)
    fail(ErrorKind::Runtime, "cannot allocate {} bytes of scratch memory", bytes);
  prefer_huge_pages(data, bytes);
  return static_cast<std::byte*>(data);
}

}  // namespace

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef __linux__
  constexpr uintptr_t kHugePage = uintptr_t{2} << 20;
  const auto address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (address + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (address + static_cast<uintptr_t>(bytes)) / kHugePage * kHugePage;
  // It is only advice, so a refusal changes nothing.
  if (begin < end)
    madvise(static_cast<std::byte*>(data) + (begin - address), end - begin, MADV_HUGEPAGE);
#endif
}

void require_spare_memory(int64_t bytes, const char* purpose) {
  // It is never touched, so it costs only addresses. Volatile, or the pair could be removed.
  void* volatile probe = operator new(static_cast<size_t>(bytes), std::nothrow);
  if (probe == nullptr)
    fail(ErrorKind::Runtime, "cannot allocate the {} bytes needed to {}", bytes, purpose);
  operator delete(probe);
}

std::shared_ptr<std::byte> allocate_aligned(int64_t bytes) {
  return {allocate(bytes), [](std::byte* data) { operator delete(data, kAlignment); }};
}

Scratch::Scratch(int64_t bytes, bool is_lasting) {
  if (bytes == 0) return;
  Block block =
      kept.taken < kept.blocks.size() ? std::exchange(kept.blocks.at(kept.taken), {}) : Block();
  if (block.bytes < bytes) {
    operator delete(block.data, kAlignment);
    block = {allocate(bytes), bytes};
    is_kept_ = bytes <= (is_lasting ? kMostLastingBytes : kMostKeptBytes);
  }
  data_ = block.data;
  bytes_ = block.bytes;
  ++kept.taken;
}

Scratch::~Scratch() {
  if (data_ == nullptr) return;
  if (--kept.taken < kept.blocks.size() && is_kept_) {
    kept.blocks[kept.taken] = {data_, bytes_};
  } else {
    operator delete(data_, kAlignment);
  }
}

}  // namespace spotweld
