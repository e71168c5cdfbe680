#pragma once
#include <span>
#include <string_view>
#include <vector>

#include "spotweld/ops/tensor.h"

namespace spotweld::ops {

/// A graph from text, with its arguments as tensors.
///
/// An argument that is always read and written through one layout is a tensor of those sizes, and
/// may have any strides. Any other is a vector of all the memory that the graph reaches.
class LoadedGraph {
 public:
  explicit LoadedGraph(std::string_view text);

  std::vector<TensorType> input_types() const;

  /// Copies it into `graph`, makes its writes to `inputs`, and gives its outputs.
  std::vector<Value> splice(Graph& graph, std::span<const Tensor> inputs) const;

 private:
  struct Argument {
    bool is_used = false;
    bool is_flat = false;
    DType dtype = DType::U8;
    Layout layout = {{0}, {1}};
    int64_t span = 0;
  };

  void note_use(int argument, DType dtype, const Layout& layout);

  Graph graph_;
  std::vector<Argument> arguments_;
};

}  // namespace spotweld::ops
