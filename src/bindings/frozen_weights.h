#pragma once
#include <map>
#include <memory>

#include "bindings/torch_host.h"
#include "spotweld/compiler/constant_store.h"

namespace spotweld {

/// A ConstantStore for each set of weights that a region has met, since modules of one class share
/// their regions. A store goes when PyTorch frees one of its weights, whose address may be reused,
/// or counts a change to one. Guarded by the GIL.
class FrozenWeights {
 public:
  /// Those of the `constants` that the region itself has `written` are not frozen.
  std::shared_ptr<ConstantStore> store_for(const std::vector<Ref>& constants,
                                           const std::vector<int>& written,
                                           const nb::tuple& arguments,
                                           const std::vector<Argument>& borrowed);

 private:
  struct Entry {
    std::shared_ptr<std::shared_ptr<ConstantStore>> store;  // A watcher empties it.
    std::vector<nb::object> watchers;
    int64_t versions;  // Their sum.
  };

  std::map<std::vector<const void*>, Entry> entries_;
  nb::object version_ = nb::steal(PyUnicode_InternFromString("_version"));
  nb::int_ zero_{0};
};

}  // namespace spotweld
