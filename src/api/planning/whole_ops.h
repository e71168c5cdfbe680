#pragma once
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "api/planning/target_state.h"
#include "api/products/product.h"
#include "spotweld/kernel/target.h"

namespace spotweld::api {

/// The CPU target for one graph: the caller's kernels for the calls that they take, BLAS for the
/// other matrix products, and generated code for the rest.
class WholeOps final : public Target {
 public:
  /// Products are offered one by one instead, since gradients make them too.
  static bool wants_calls_of(const TargetState& target, std::string_view op);

  /// Offers the `calls` to the caller.
  WholeOps(const TargetState& target, Graph& graph, std::span<const Outline> calls);

  /// Adds an output to the graph, such that a product can be written straight to it.
  void add_output(Value value, const Layout& layout);

  /// Once the graph has its results: the ops that they need, in order, for one Executable.
  std::span<const Outline> find_needed();
  /// "blas" or "whole", for each of those.
  std::vector<std::string> schedules() const;

  Limits limits() const override;
  std::unique_ptr<Launch> schedule(Kernel kernel) const override;
  std::unique_ptr<WholeOp> keep(const Composite& call) const override;

 private:
  using Run = std::function<void(std::span<void* const> inputs, std::span<void* const> outputs,
                                 Threads& threads)>;
  struct Kept {
    Outline outline;
    Run run;
    bool is_blas = false;
  };

  v1::Kernel offer(const Composite& call) const;
  std::optional<Kept> keep_product(NodeId id);

  const TargetState& target_;
  Graph& graph_;
  std::vector<Kept> calls_;
  std::map<NodeId, size_t> call_of_;  // By result.
  std::set<NodeId> stored_;           // Those results.
  std::vector<Kept> needed_;
  std::vector<Outline> outlines_;  // Of `needed_`.
};

}  // namespace spotweld::api
