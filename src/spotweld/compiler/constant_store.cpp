#include "spotweld/compiler/constant_store.h"

#include "spotweld/ir/printer.h"
#include "spotweld/platform/fork.h"
#include "spotweld/platform/memory.h"

namespace spotweld {

std::shared_ptr<std::byte> compute_constant(const Graph& graph, Target& target,
                                            std::span<void* const> arguments, Threads& threads) {
  const Node& node = graph[graph.results()[0].node];
  std::shared_ptr<std::byte> value = allocate_aligned(node.count() * byte_size(node.dtype));
  void* const output = value.get();
  Executable(graph, target).run({arguments, {&output, 1}}, threads);
  return value;
}

std::shared_ptr<const ConstantStore::Values> ConstantStore::values_for(
    const FrozenValues& frozen, std::span<void* const> arguments, Threads& threads) {
  const ForkDelay delay;
  thread_local CacheKey key;
  key.assign(1, frozen.id);
  if (auto known = by_plan_.find(key)) return known;

  const std::scoped_lock lock(mutex_);
  std::erase_if(by_graph_, [](const auto& entry) { return entry.second.expired(); });
  auto values = std::make_shared<Values>();
  for (const Graph& graph : frozen.graphs) {
    std::weak_ptr<std::byte>& shared = by_graph_[to_string(graph)];
    std::shared_ptr<std::byte>& value = values->emplace_back(shared.lock());
    if (!value) shared = value = compute_constant(graph, *frozen.target, arguments, threads);
  }
  by_plan_.insert(key, values);
  return values;
}

}  // namespace spotweld
