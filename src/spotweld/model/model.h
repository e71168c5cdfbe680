// A program that stands alone, with no host: what the C++ library records, and what a .pt2 holds.
#pragma once
#include <memory>
#include <string>
#include <vector>

#include "spotweld/compiler/region.h"

namespace spotweld {

struct ModelInput {
  std::string name;
  TensorType type;           ///< Contiguous, with examples for the sizes that vary.
  std::vector<bool> varies;  ///< By dimension.
  Ref value = {};
};

/// A parameter, a buffer or a constant.
struct Weight {
  std::vector<std::string> names;  ///< Tied weights are one.
  TensorType type;  ///< Contiguous. It `is_written` if it is state, which runs update.
  std::shared_ptr<std::byte> memory;  ///< Nobody writes to it, so copies of a model share it.
  Ref value = {};

  int64_t bytes() const { return element_count(type.layout.sizes) * byte_size(type.dtype); }
};

struct ModelOutput {
  std::string name;
  Ref value;
  Ref copy;  ///< Of what the value held when it became an output.
};

/// Only the inputs and the weights have sizes, so it serves any other sizes too.
struct Model {
  std::vector<ModelInput> inputs = {};
  std::vector<Weight> weights = {};
  std::vector<ModelOutput> outputs = {};
  std::vector<Call> calls = {};  ///< References count their results, as if there were no arguments.
  DType default_dtype = DType::F32;
  Options options = {.freeze = true};

  /// Its arguments are the inputs and the weights. If it `takes_destinations`, the outputs follow,
  /// for their strides.
  Program program(bool takes_destinations) const;

  std::vector<TensorType> input_types() const;
  /// Throws unless the input may have this dtype and these sizes.
  void require_input(size_t number, DType dtype, std::span<const int64_t> sizes) const;
  /// The graph of primitives, for contiguous inputs.
  Graph graph_for(std::vector<TensorType> input_types) const;
  std::vector<TensorType> output_types(std::vector<TensorType> input_types) const;

  /// The plan for contiguous tensors. `region` holds the program that takes destinations.
  std::shared_ptr<const Specialization> plan_for(Region& region,
                                                 std::vector<TensorType> input_types) const;

  // Each throws if there is none of that name, and lists the names.
  size_t find_input(std::string_view name) const;
  size_t find_output(std::string_view name) const;
  size_t find_weight(std::string_view name) const;
};

/// A contiguous copy of the elements that `layout` shows.
std::shared_ptr<std::byte> copy_elements(const void* base, DType dtype, const Layout& layout);

}  // namespace spotweld
