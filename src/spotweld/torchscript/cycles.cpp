#include "spotweld/torchscript/cycles.h"

#include <algorithm>
#include <new>
#include <unordered_map>

namespace spotweld::torchscript {
namespace {

template <typename Visit>
void for_each_inner(const Container& container, Visit visit) {
  for (const auto* values : {&container.keys, &container.items}) {
    for (const Value& value : *values) {
      if (value.container() != nullptr) visit(*value.as<ContainerRef>());
    }
  }
}

}  // namespace

CycleCollector::~CycleCollector() {
  try {
    collect();
  } catch (const std::bad_alloc&) {
    // Then the cycles stay.
  }
}

void CycleCollector::suspect(const Value& target, std::span<const Value> added) {
  if (std::ranges::none_of(added, &Value::container)) return;
  suspects_.emplace_back(*target.as<ContainerRef>());
  if (suspects_.size() > most_suspects_) collect();
}

void CycleCollector::end_call() {
  collect();
  suspects_.clear();
  most_suspects_ = kFewSuspects;
}

/// Among all that the suspects reach, a container with more references than those account for is
/// held from outside. Whatever no such container reaches is garbage.
void CycleCollector::collect() {
  if (suspects_.empty()) return;
  std::vector<ContainerRef> reached;
  std::unordered_map<const Container*, int64_t> known_holders;
  const auto reach = [&](const ContainerRef& container) -> int64_t& {
    const auto [entry, is_new] = known_holders.emplace(container.get(), 1);
    if (is_new) reached.push_back(container);
    return entry->second;
  };
  for (const auto& suspect : suspects_) {
    if (const ContainerRef alive = suspect.lock()) reach(alive);
  }
  const size_t suspect_count = reached.size();
  for (size_t i = 0; i < reached.size(); ++i) {
    for_each_inner(*reached[i], [&](const ContainerRef& inner) { ++reach(inner); });
  }

  std::vector<const Container*> pending;
  for (const ContainerRef& container : reached) {
    if (container.use_count() > known_holders[container.get()]) pending.push_back(container.get());
  }
  size_t values_kept = 0;
  while (!pending.empty()) {
    const Container* held = pending.back();
    pending.pop_back();
    if (known_holders.erase(held) == 0) continue;
    values_kept += 1 + held->items.size();
    for_each_inner(*held, [&](const ContainerRef& inner) { pending.push_back(inner.get()); });
  }

  suspects_.assign(reached.begin(), reached.begin() + static_cast<ptrdiff_t>(suspect_count));
  for (const ContainerRef& container : reached) {
    if (known_holders.contains(container.get())) *container = Container(container->kind, {});
  }
  // So that a growing structure is walked a constant number of times for each addition.
  most_suspects_ = kFewSuspects + 2 * values_kept;
}

}  // namespace spotweld::torchscript
