#include "bindings/frozen_weights.h"

namespace spotweld {

std::shared_ptr<ConstantStore> FrozenWeights::store_for(const std::vector<Ref>& constants,
                                                        const nb::tuple& arguments,
                                                        const std::vector<Argument>& borrowed) {
  std::vector<const void*> addresses;
  addresses.reserve(constants.size());
  for (const Ref ref : constants) addresses.push_back(borrowed[ref.id].data);
  if (const auto known = entries_.find(addresses); known != entries_.end() && *known->second.store)
    return *known->second.store;

  const auto store = std::make_shared<ConstantStore>();
  Entry entry{std::make_shared<std::shared_ptr<ConstantStore>>(store), {}};
  const nb::object forget =
      nb::cpp_function([slot = entry.store](nb::handle /*reference*/) { slot->reset(); });
  for (const Ref ref : constants) {
    if (borrowed[ref.id].is_tensor)
      entry.watchers.push_back(
          nb::weakref(nb::object(arguments[ref.id]).attr("untyped_storage")(), forget));
  }
  std::erase_if(entries_, [](const auto& each) { return !*each.second.store; });
  entries_.emplace(std::move(addresses), std::move(entry));
  return store;
}

}  // namespace spotweld
