#pragma once
#include <map>
#include <memory>
#include <set>

#include "spotweld/ops/decompose.h"
#include "spotweld/ops/op_call.h"

namespace spotweld::ops {

/// Gives a tensor the frame's next Ref.
void push(Frame& frame, Tensor tensor);

/// Where a program meets memory: makes its arguments tensors, and its tensors the graph's results.
class Edges {
 public:
  /// Turns on the graph's markers if an argument needs a gradient.
  Edges(Frame& frame, std::span<const ArgumentSpec> arguments,
        const std::vector<Ref>& private_values);

  /// After each call's results have been pushed.
  void note_uses(const Call& call);

  void finish(const std::vector<Ref>& results, Decomposed& decomposed);

 private:
  const TensorSpec& spec_of(int argument) const;
  const Tensor& tensor_at(int id) const;
  Tensor bind(int argument);
  /// Each storage is one output, however many results are views of it.
  int output_of(Storage& storage, bool is_private);
  Returned return_result(const Tensor& tensor, bool is_private);
  /// Whether the writes to an argument go to new memory instead, since nothing could tell.
  bool is_abandoned(int argument) const;
  void write_back(Decomposed& decomposed);
  [[noreturn]] void refuse_write(const Storage& storage, const std::string& reason) const;
  /// The host makes a view from its base after the kernels have run, so the gradients of uses
  /// inside would never pass through it. If the user can reach it, those uses must take it as an
  /// argument.
  void require_unused_views(const std::vector<Ref>& results);
  void describe_arguments();

  Frame& frame_;
  std::span<const ArgumentSpec> arguments_;
  bool is_recorded_;  // By the host's autograd.
  std::set<int> private_;
  std::map<int, std::shared_ptr<Storage>> storages_;  // By the argument whose address they have.
  std::map<int, int> sharers_;                        // How many arguments name each base.
  std::map<const Storage*, int> outputs_;
  std::map<Tensor::Identity, int> first_uses_;  // The first call that reads each view.
  std::multimap<const Storage*, int> writes_;   // The calls, in order.
  Boundary boundary_;
};

}  // namespace spotweld::ops
