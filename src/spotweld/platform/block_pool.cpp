#include "spotweld/platform/block_pool.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <mutex>

#include "spotweld/platform/fork.h"
#include "spotweld/platform/memory.h"
#include "spotweld/support/layout.h"

namespace spotweld {
namespace {

struct Block {
  std::shared_ptr<std::byte> memory;
  int64_t bytes;
};

class Pool {
 public:
  Block take(int64_t bytes) {
    const ForkDelay delay;
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(idle_, bytes, &Block::bytes);
    Block block = found != idle_.end() ? std::move(*found) : Block{allocate_aligned(bytes), bytes};
    if (found != idle_.end()) {
      idle_.erase(found);
      idle_bytes_ -= bytes;
    }
    used_bytes_ += bytes;
    return block;
  }

  void give_back(Block block) {
    const ForkDelay delay;
    const std::scoped_lock lock(mutex_);
    used_bytes_ -= block.bytes;
    idle_bytes_ += block.bytes;
    idle_.push_back(std::move(block));
    for (; idle_bytes_ > used_bytes_; idle_.pop_front()) idle_bytes_ -= idle_.front().bytes;
  }

 private:
  std::mutex mutex_;
  std::deque<Block> idle_;  // The oldest first.
  int64_t idle_bytes_ = 0;
  int64_t used_bytes_ = 0;
};

}  // namespace

std::shared_ptr<std::byte> allocate_pooled(int64_t bytes) {
  static auto* const pool = new Pool;  // Tensors may be freed while the process exits.
  const auto eighth = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  Block block = pool->take(round_up(bytes, std::max<int64_t>(eighth, 1)));
  std::byte* const data = block.memory.get();
  return {data, [block = std::move(block)](std::byte* /*data*/) mutable {
            pool->give_back(std::move(block));
          }};
}

}  // namespace spotweld
