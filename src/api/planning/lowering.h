#pragma once
#include <span>
#include <string>
#include <vector>

#include "api/planning/step.h"
#include "spotweld/ops/decompose.h"
#include "spotweld/ops/op_call.h"

namespace spotweld::api {

/// Turns steps into one graph of primitives, which holds the gradients too.
///
/// To the ops an input is a new, contiguous tensor. So whether `reshape` copies, or `view` fails,
/// never depends on the caller's strides.
class Lowering {
 public:
  /// With no steps yet, and ready for any.
  Lowering();
  /// All of `steps`, on inputs with these layouts.
  Lowering(const Steps& steps, std::span<const Layout> inputs, MayKeep may_keep = {});
  Lowering(const Lowering&) = delete;
  Lowering& operator=(const Lowering&) = delete;

  /// Gives the step's tensors. An input has its declared sizes. A call learns its `result_count`.
  std::vector<Ref> add(Step& step);

  /// Makes the writes to inputs results of the graph, and gives those inputs' numbers.
  std::vector<int> write_back();

  Graph& graph() { return graph_; }
  const ops::Tensor& tensor(Ref ref) const;
  /// They are not yet results of the graph.
  const std::vector<Value>& outputs() const { return outputs_; }
  /// Of the calls that `may_keep` asked for.
  const std::vector<Outline>& outlines() const { return outlines_; }
  /// See Decomposed::seed_count.
  int seed_count() const { return frame_.seed_count; }

 private:
  void add_input(DType dtype, const Layout& layout);
  int add_call(const Call& call);
  void add_other(const Step& step);

  Graph graph_;
  Options options_;
  ops::Frame frame_;
  MayKeep may_keep_;
  std::vector<ops::Tensor> inputs_;
  std::vector<Value> reads_;  // Of each input's memory.
  std::vector<Value> outputs_;
  std::vector<Outline> outlines_;
};

/// Contiguous, at the declared sizes.
std::vector<Layout> declared_layouts(const Steps& steps);

/// The text form, for those layouts.
std::string to_text(const Steps& steps);

}  // namespace spotweld::api
