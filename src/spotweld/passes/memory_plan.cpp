#include "spotweld/passes/memory_plan.h"

#include <algorithm>
#include <limits>
#include <map>

#include "spotweld/kernel/analysis.h"

namespace spotweld {
namespace {

constexpr int64_t kAlignment = 64;

/// The first and last kernels that touch a buffer.
struct Lifetime {
  int first = std::numeric_limits<int>::max();
  int last = -1;
  int element_bytes = 0;
};

Table<Lifetime> lifetimes_of(const KernelSequence& plan) {
  Table<Lifetime> lives(plan.buffers.count());
  int at = 0;
  const auto touch = [&](BufferId id, DType dtype) {
    lives[id] = {std::min(lives[id].first, at), at, byte_size(dtype)};
  };
  for (const PlannedKernel& planned : plan.kernels) {
    for (const ExprId id : live_exprs(planned.kernel, ExprKind::Load))
      touch(planned.kernel[id].id, planned.kernel[id].dtype);
    for (const Effect& effect : planned.kernel.effects) {
      if (effect.writes()) touch(effect.id, effect.dtype);
    }
    if (planned.call) {
      for (const auto& input : planned.call->inputs) touch(input.buffer, input.dtype);
      for (const auto& output : planned.call->outputs) touch(output.buffer, output.dtype);
    }
    ++at;
  }
  return lives;
}

/// Memory that is free before kernel `until`, and the temporaries in it, by offset.
struct Block {
  Address start;
  int64_t bytes;
  int until;
  int64_t alignment = kAlignment;
  std::multimap<int64_t, BufferId> tenants = {};
};

}  // namespace

MemoryPlan plan_memory(const KernelSequence& plan, std::span<const OutputSpec> outputs,
                       bool must_align) {
  using Base = Address::Base;
  const Table<Buffer>& buffers = plan.buffers;
  const Table<Lifetime> lives = lifetimes_of(plan);
  MemoryPlan memory;
  std::vector<Block> blocks;
  std::vector<BufferId> temporaries;
  for (BufferId id = 0; id < buffers.count(); ++id) {
    const Base base = buffers[id].kind == Buffer::Kind::Temporary ? Base::Workspace
                      : buffers[id].kind == Buffer::Kind::Output  ? Base::Output
                                                                  : Base::Argument;
    const Address address = memory.addresses.emplace_back(Address{base, buffers[id].index});
    if (lives[id].last < 0) continue;
    if (base == Base::Workspace) temporaries.push_back(id);
    if (base == Base::Output) {
      blocks.push_back({address, outputs[static_cast<size_t>(address.index)].written_bytes,
                        lives[id].first, must_align ? lives[id].element_bytes : kAlignment});
    }
  }
  blocks.push_back(
      {{Base::Workspace}, std::numeric_limits<int64_t>::max(), std::numeric_limits<int>::max()});

  // The largest first, so that small ones fill gaps rather than make them. Among equals the latest
  // first, so that a chain alternates with its output.
  std::ranges::stable_sort(temporaries, std::greater(), [&](BufferId id) {
    return std::pair(buffers[id].bytes, lives[id].last);
  });
  for (const BufferId id : temporaries) {
    const int64_t bytes = buffers[id].bytes;
    for (Block& block : blocks) {
      if (block.alignment < lives[id].element_bytes) continue;
      int64_t offset = 0;
      for (const auto& [start, other] : block.tenants) {
        if (lives[other].last < lives[id].first || lives[id].last < lives[other].first) continue;
        if (offset + bytes <= start) break;
        offset = std::max(offset, round_up(start + buffers[other].bytes, kAlignment));
      }
      if (lives[id].last >= block.until || offset + bytes > block.bytes) continue;
      block.tenants.emplace(offset, id);
      memory.addresses[id] = {block.start.base, block.start.index, offset};
      if (block.start.base == Base::Workspace)
        memory.workspace_bytes = std::max(memory.workspace_bytes, offset + bytes);
      break;
    }
  }
  return memory;
}

}  // namespace spotweld
