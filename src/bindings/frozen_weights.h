#pragma once
#include <map>
#include <memory>

#include "bindings/torch_host.h"
#include "spotweld/compiler/constant_store.h"

namespace spotweld {

/// A ConstantStore for each set of weights that a region has met, since modules of one class share
/// their regions. A store goes when PyTorch frees one of its weights, whose address may be reused.
/// Guarded by the GIL.
class FrozenWeights {
 public:
  std::shared_ptr<ConstantStore> store_for(const std::vector<Ref>& constants,
                                           const nb::tuple& arguments,
                                           const std::vector<Argument>& borrowed);

 private:
  struct Entry {
    std::shared_ptr<std::shared_ptr<ConstantStore>> store;  // A watcher empties it.
    std::vector<nb::object> watchers;
  };

  std::map<std::vector<const void*>, Entry> entries_;
};

}  // namespace spotweld
