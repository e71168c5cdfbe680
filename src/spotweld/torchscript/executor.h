#pragma once
#include <memory>
#include <vector>

#include "spotweld/torchscript/compiled_trace.h"
#include "spotweld/torchscript/text/graph.h"

namespace spotweld::torchscript {

/// Runs a script with its ops on tensors fused.
///
/// Control flow, numbers and containers are interpreted on every call, so nothing about them is
/// assumed. Ops on tensors wait in a trace, which runs by a cached schedule when the program needs
/// a value or has an effect. Any number of threads may call it at once, if the host allows.
class Executor {
 public:
  /// `host` outlives it.
  Executor(const Graph& graph, const Host& host, const Switches& switches);
  ~Executor();

  /// The graph's results. Their tensors exist. `loans` are containers among the arguments.
  std::vector<Value> run(std::vector<Value> arguments, Observer* observer = nullptr,
                         std::span<const Loan> loans = {}) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spotweld::torchscript
