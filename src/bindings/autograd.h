// Joins plans to PyTorch's autograd graph, through the Function in spotweld/_torch/autograd.py.
#pragma once
#include <nanobind/nanobind.h>

#include <map>
#include <span>
#include <utility>

#include "bindings/torch_host.h"

namespace spotweld {

using StandIns = std::map<std::pair<autodiff::Port::Side, int>, nb::object>;

/// Makes one of a plan's records a node, on each run.
class Recorder {
 public:
  /// `planned` must outlive it.
  Recorder(TorchHost& host, const PlannedRecord& planned);

  /// The outputs are computed already. Those of the record get it as their `grad_fn`. The node
  /// leads to the tensors in `stand_ins`, in place of those at their ports.
  void record(const nb::tuple& arguments, std::span<nb::object> outputs,
              const StandIns& stand_ins) const;

 private:
  const TorchHost& host_;
  const autodiff::Record& record_;
  nb::object backward_;
};

/// Adds a plan's nodes, and makes its replays. `outputs` are computed already.
void add_history(std::span<const Recorder> recorders, const Specialization& plan,
                 const nb::tuple& arguments, std::span<nb::object> outputs);

/// Defines the Function's two methods. They have no Python frames for Dynamo to trace.
void bind_autograd(nb::module_& module);

}  // namespace spotweld
