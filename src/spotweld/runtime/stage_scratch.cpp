#include "spotweld/runtime/stage_scratch.h"

#include <algorithm>
#include <map>

namespace spotweld {
namespace {

constexpr int64_t kAlignment = 64;

/// The last stage that touches each temporary, and the temporaries that each stage touches first.
struct Lifetimes {
  std::vector<int> last;
  std::vector<std::vector<int>> born;
};

Lifetimes lifetimes_in(const Stages& cut) {
  Lifetimes lives{std::vector(cut.temporary_bytes.size(), -1), {}};
  for (const Stage& stage : cut.stages) {
    std::vector<int>& born = lives.born.emplace_back();
    const auto touch = [&](int slot) {
      const int temporary = slot - cut.first_temporary;
      if (temporary < 0) return;
      if (lives.last[temporary] < 0) born.push_back(temporary);
      lives.last[temporary] = static_cast<int>(lives.born.size()) - 1;
    };
    for (NodeId id = 0; id < stage.graph.size(); ++id) {
      if (const auto* input = stage.graph[id].as<prim::Input>()) touch(input->argument);
    }
    for (const auto* places : {&stage.outputs, &stage.call_inputs, &stage.call_outputs}) {
      for (const SlotAddress place : *places) touch(place.slot);
    }
  }
  return lives;
}

}  // namespace

StageScratch lay_out_scratch(const Stages& cut) {
  const Lifetimes lives = lifetimes_in(cut);
  const auto bytes_of = [&](int id) { return round_up(cut.temporary_bytes[id], kAlignment); };
  StageScratch scratch{std::vector<int64_t>(cut.temporary_bytes.size())};
  std::multimap<int64_t, int> alive;  // By offset.
  for (int stage = 0; stage < std::ssize(lives.born); ++stage) {
    std::erase_if(alive, [&](const auto& tenant) { return lives.last[tenant.second] < stage; });
    for (const int id : lives.born[stage]) {
      int64_t offset = 0;
      for (const auto& [start, other] : alive) {
        if (offset + bytes_of(id) <= start) break;
        offset = std::max(offset, start + bytes_of(other));
      }
      alive.emplace(offset, id);
      scratch.offsets[id] = offset;
      scratch.bytes = std::max(scratch.bytes, offset + bytes_of(id));
    }
  }
  return scratch;
}

}  // namespace spotweld
