#include "bindings/frozen_weights.h"

#include <algorithm>

namespace spotweld {

std::shared_ptr<ConstantStore> FrozenWeights::store_for(const std::vector<Ref>& constants,
                                                        const std::vector<int>& written,
                                                        const nb::tuple& arguments,
                                                        const std::vector<Argument>& borrowed) {
  std::vector<const void*> addresses;
  addresses.reserve(constants.size());
  int64_t versions = 0;
  for (const Ref ref : constants) {
    addresses.push_back(borrowed[ref.id].data);
    if (std::ranges::count(written, ref.id) > 0) continue;
    // A number has no version, and nor has a tensor that was made in inference mode.
    versions += nb::cast<int64_t>(nb::getattr(arguments[ref.id], version_, zero_));
  }
  if (const auto known = entries_.find(addresses);
      known != entries_.end() && *known->second.store && known->second.versions == versions)
    return *known->second.store;

  const auto store = std::make_shared<ConstantStore>();
  Entry entry{std::make_shared<std::shared_ptr<ConstantStore>>(store), {}, versions};
  const nb::object forget =
      nb::cpp_function([slot = entry.store](nb::handle /*reference*/) { slot->reset(); });
  for (const Ref ref : constants) {
    if (borrowed[ref.id].is_tensor)
      entry.watchers.push_back(
          nb::weakref(nb::object(arguments[ref.id]).attr("untyped_storage")(), forget));
  }
  std::erase_if(entries_, [](const auto& each) { return !*each.second.store; });
  entries_.insert_or_assign(std::move(addresses), std::move(entry));
  return store;
}

}  // namespace spotweld
