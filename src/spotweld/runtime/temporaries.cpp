#include "spotweld/runtime/temporaries.h"

#include <map>

#include "spotweld/kernel/analysis.h"

namespace spotweld {

TemporaryLayout lay_out_temporaries(const KernelSequence& plan) {
  constexpr int64_t kAlignment = 64;
  Table<size_t> last_use(plan.buffers.count());
  for (size_t at = 0; at < plan.kernels.size(); ++at) {
    const Kernel& kernel = plan.kernels[at].kernel;
    for (const ExprId id : live_exprs(kernel, ExprKind::Load)) last_use[kernel[id].id] = at;
    for (const Effect& effect : kernel.effects) {
      if (effect.kind == Effect::Kind::Store) last_use[effect.id] = at;
    }
  }

  TemporaryLayout layout{Table<int64_t>(plan.buffers.count(), -1)};
  std::map<int64_t, BufferId> alive;  // By offset.
  for (size_t at = 0; at < plan.kernels.size(); ++at) {
    for (const Effect& store : plan.kernels[at].kernel.effects) {
      if (store.kind != Effect::Kind::Store) continue;
      const Buffer& buffer = plan.buffers[store.id];
      if (buffer.kind != Buffer::Kind::Temporary || layout.offsets[store.id] >= 0) continue;
      int64_t offset = 0;
      for (const auto& [start, other] : alive) {
        if (offset + buffer.bytes <= start) break;
        offset = round_up(start + plan.buffers[other].bytes, kAlignment);
      }
      alive.emplace(offset, store.id);
      layout.offsets[store.id] = offset;
      layout.bytes = std::max(layout.bytes, offset + buffer.bytes);
    }
    std::erase_if(alive, [&](const auto& entry) { return last_use[entry.second] <= at; });
  }
  return layout;
}

}  // namespace spotweld
