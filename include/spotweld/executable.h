// Compiling a graph, and running it.
#pragma once
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spotweld/graph.h"
#include "spotweld/target.h"

namespace spotweld::cxx {

struct KernelInfo {
  std::vector<std::string> ops;  ///< Those that it computes, in program order.
  /// "whole" for a kernel of the caller's, or else that of generated code: "pointwise", "tiles".
  std::string schedule;
};

/// A compiled graph. Any number of threads may use it at once, and copies share everything.
/// If a run updates weights, such as a model's buffers, the threads take turns.
class SPOTWELD_API Executable {
 public:
  Executable(const Executable&) = default;
  Executable& operator=(const Executable&) = default;

  /// Takes the tensors in the order in which they were declared. New sizes and strides are planned
  /// when they first come, and mostly reuse machine code. Nothing that is written may overlap
  /// another of the tensors.
  ///
  /// Random ops draw the same numbers for the same seed. With none, each run draws new ones.
  ///
  /// If it throws, no input has changed. The outputs may have, if the fault was in the data.
  void run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
           std::optional<uint64_t> seed = std::nullopt) const;

  /// As they were declared.
  std::vector<Type> input_types() const;
  /// What the outputs must be, for these inputs.
  std::vector<Type> output_types(const std::vector<Type>& inputs) const;

  /// It starts with the graph's weights, and has its own copy of each that runs update. The tensor
  /// is contiguous and const, and is valid until that weight is set, or the executable is gone.
  Tensor weight(std::string_view name) const;
  /// Copies a tensor of the weight's type. It needs no new code, but the next run packs the weights
  /// again.
  void set_weight(std::string_view name, const Tensor& contents) const;

  /// What a run launches, in order, on contiguous tensors of the declared sizes.
  std::vector<KernelInfo> kernels() const;
  /// The same, as a line for each.
  std::string explain() const;

 private:
  friend struct api::Access;
  explicit Executable(std::shared_ptr<api::Compiled> compiled) : compiled_(std::move(compiled)) {}

  std::shared_ptr<api::Compiled> compiled_;
};

/// Makes machine code for the graph as it is now.
SPOTWELD_API Executable compile(const Graph& graph, const Target& target = Target::cpu());

/// Counters for the process: kernels "compiled", "loaded" from the disk cache and "launched", and
/// signatures "planned".
SPOTWELD_API std::map<std::string, int64_t> stats();

}  // namespace spotweld::cxx
