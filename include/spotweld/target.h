// Where a graph runs, and which of its ops the caller runs. docs/targets.md is the manual.
#pragma once
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "spotweld/tensor.h"

namespace spotweld::cxx {

/// One call of an op that a target may keep whole. Its operands are valid, and are found by their
/// position in the op's ATen schema. Asking for one as what it is not throws.
class SPOTWELD_API Call {
 public:
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// With its overload, as in `op_names`.
  const std::string& op() const;
  /// "layer_norm(f32[8, 64], [64], none, none, 1e-05, true) -> f32[8, 64]"
  std::string to_string() const;

  /// False for None.
  bool has(size_t operand) const;
  bool is_tensor(size_t operand) const;
  Type type(size_t operand) const;
  /// A flag is 0 or 1.
  double number(size_t operand) const;
  /// A lone integer is a list of one, and None an empty list.
  Dims integers(size_t operand) const;
  const std::string& text(size_t operand) const;
  std::vector<Type> result_types() const;

  // Memory, which only a Kernel gets. It is contiguous. An operand is writable only if the op
  // updates it, as batch norm does its running mean.
  Tensor tensor(size_t operand) const;
  /// For a list, such as that of "cat".
  std::vector<Tensor> tensors(size_t operand) const;
  Tensor result(size_t index = 0) const;

 private:
  friend struct api::Access;
  explicit Call(const api::CallState& state) : state_(state) {}

  const api::CallState& state_;
};

/// Fills a call's results. It runs on the thread that called `run`, so on several at once if
/// several do. What it throws passes through `run`.
using Kernel = std::function<void(const Call&)>;

/// Gives a kernel for a call's dtypes, sizes and numbers, or an empty one to leave it to Spotweld.
using Offer = std::function<Kernel(const Call&)>;

/// Calls `task` once with each number below `count`, on any threads, and waits for them all. While
/// it waits, the calling thread must not start another run.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& task)>;

/// Immutable. Copies share their threads.
class SPOTWELD_API Target {
 public:
  Target(const Target&) = default;
  Target& operator=(const Target&) = default;

  /// This processor, with a thread for each core that affinity and quotas allow. All share a pool.
  static Target cpu();
  /// With a pool of its own. The calling thread is one of the `threads`.
  static Target cpu(int threads);
  /// On the caller's pool, which runs so many tasks at once.
  static Target cpu(int threads, ParallelFor parallel_for);

  /// This target, with each call of `op` offered first. The name has no overload: "layer_norm".
  /// "matmul" stands for every matrix product, those of linear, conv2d and gradients included.
  [[nodiscard]] Target keeping(std::string_view op, Offer offer) const;

 private:
  friend struct api::Access;
  explicit Target(std::shared_ptr<const api::TargetState> state) : state_(std::move(state)) {}

  std::shared_ptr<const api::TargetState> state_;
};

}  // namespace spotweld::cxx
