#pragma once
#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

#include "bindings/torch_host.h"
#include "spotweld/compiler/constant_store.h"

namespace spotweld {

/// Runs one region's plans on PyTorch's tensors.
class Launcher {
 public:
  struct Context {
    ConstantStore* constants;  ///< For a plan with frozen values.
    Profiler* timer;           ///< Takes the place of PyTorch's profiler, unless it is null.
    bool grows;                ///< The outputs are a cache, which the next call replaces.
    const nb::tuple* given;    ///< The caller's tensors, if the arguments stand for their memory.
  };

  explicit Launcher(TorchHost& host) : host_(host) {}

  /// Returns the only result, or else a tuple. `borrowed` are the `arguments`.
  nb::object launch(std::shared_ptr<const Specialization> plan, const nb::tuple& arguments,
                    const std::vector<Argument>& borrowed, const Context& context = {});

 private:
  struct Recipe;

  std::vector<nb::object> compute(const Recipe& recipe, const nb::tuple& arguments,
                                  const std::vector<Argument>& borrowed,
                                  const Context& context) const;

  TorchHost& host_;
  std::shared_ptr<const Recipe> latest_;  // Guarded by the GIL.
};

}  // namespace spotweld
