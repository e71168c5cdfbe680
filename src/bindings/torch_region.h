#pragma once
#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <vector>

#include "bindings/launcher.h"
#include "spotweld/runtime/region.h"

namespace spotweld {

/// A region as Python calls it: tensors and numbers in, tensors out.
class TorchRegion {
 public:
  /// `fallback(reason, *arguments)` takes over a call that turns out to be Unsupported.
  TorchRegion(TorchHost& host, Program program, const Options& options, std::vector<int> donated,
              nb::callable fallback);

  /// Returns the only result, or else a tuple. Results that need a gradient get a `grad_fn`.
  nb::object run(const nb::args& arguments);

  /// See Region::anticipate. Each example is a number, or a tensor's (dtype, sizes, strides,
  /// whether it needs a gradient).
  void anticipate(const nb::list& examples);

  /// The kernels that `run` would launch. Throws Unsupported if it would fall back. For a region on
  /// the CPU, `preview` may name another target, whose kernels for the same call are then given.
  /// Their outputs are numbered as `run`'s results, and after those if it does not return them.
  std::vector<KernelReport> report(Target* preview, const nb::args& arguments);
  /// Those of its backward pass.
  std::vector<KernelReport> report_backward(Target* preview, const nb::args& arguments);

 private:
  /// Borrows the arguments into `borrowed`.
  std::shared_ptr<const Plan> plan_for(const nb::args& arguments, std::vector<Argument>& borrowed,
                                       Target* preview = nullptr);

  TorchHost& host_;
  Program program_;
  Options options_;
  std::vector<int> donated_;
  std::optional<Region> region_;  // Made when it is first needed, since its target may be missing.
  nb::callable fallback_;
  Launcher launcher_{host_};
};

}  // namespace spotweld
