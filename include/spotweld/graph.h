// Programs on tensors. ops.h has the common ops.
#pragma once
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "spotweld/tensor.h"

namespace spotweld::cxx {

/// A tensor in a graph. A copy is another name for it, and keeps the graph alive.
class SPOTWELD_API Value {
 public:
  /// It must be assigned before it is used.
  Value() = default;

  /// For the sizes that the inputs were declared with.
  Type type() const;

 private:
  friend struct api::Access;

  std::shared_ptr<api::GraphState> state_;
  int id_ = -1;
};

enum class MemoryFormat : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

/// One operand of an ATen op. `none` stands for None, and for any device, layout or generator.
struct Operand {
  using List = std::vector<Operand>;

  Operand(std::nullopt_t /*none*/) {}
  Operand(const Value& tensor) : value(tensor) {}
  Operand(const std::optional<Value>& tensor) {
    if (tensor) value = *tensor;
  }
  template <std::integral T>
  Operand(T number) : value(static_cast<int64_t>(number)) {
    if constexpr (std::same_as<T, bool>) value = number;
  }
  template <std::floating_point T>
  Operand(T number) : value(static_cast<double>(number)) {}
  Operand(const char* text) {
    if (text != nullptr) value = std::string(text);
  }
  Operand(const std::string& text) : value(text) {}
  Operand(DType dtype) : value(dtype) {}
  Operand(MemoryFormat format) : value(format) {}
  template <typename T>
  Operand(const std::vector<T>& items) : value(List(items.begin(), items.end())) {}

  std::variant<std::monostate, Value, bool, int64_t, double, std::string, DType, MemoryFormat, List>
      value;
};

inline constexpr std::nullopt_t none = std::nullopt;

/// A dimension of an input.
struct Size {
  Size(int64_t fixed) : size(fixed) {}

  int64_t size;
  bool varies = false;
};

/// A dimension that may have any size in each run. The graph is checked as it is built, and first
/// compiled, with `example`.
inline Size varying(int64_t example) {
  Size size(example);
  size.varies = true;
  return size;
}

/// Records ops, with PyTorch's rules for dtypes, broadcasting, views and mutation. A bad op throws
/// at once, and leaves the graph as it was. A copy is another name for the same graph.
class SPOTWELD_API Graph {
 public:
  Graph();
  Graph(const Graph&) = default;
  Graph& operator=(const Graph&) = default;

  /// The next input. To the ops it is contiguous, whatever the strides that it is run with.
  Value input(DType dtype, std::initializer_list<Size> sizes);
  Value input(DType dtype, const std::vector<Size>& sizes);
  Value input(const Type& type);

  /// Makes the elements that `value` has now the next output.
  void output(const Value& value);

  /// Any op of `op_names`, with every operand of its ATen schema in order. Gives its tensors.
  std::vector<Value> call(std::string_view op, const std::vector<Operand>& operands);

  /// In order. Those of a loaded model are named as in Python: "x", "batch.mask", "output.0". Any
  /// other is named by its number.
  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;
  /// Of a loaded model's parameters, buffers and constants. Tied weights have several.
  std::vector<std::string> weight_names() const;

  /// For `grad`, or for more ops. Each throws if there is none of that name.
  Value input_named(std::string_view name) const;
  Value output_named(std::string_view name) const;
  Value weight_named(std::string_view name) const;

  /// Adds outputs for the gradients of the sum of an output, by inputs or weights. That by `x` is
  /// named "grad.x". With no `output`, it takes the first.
  void output_gradients(const std::vector<std::string>& by, std::string_view output = {});

  /// Contiguous and const. It is valid until that weight is set, or the graph is gone.
  Tensor weight(std::string_view name) const;
  /// Copies a tensor of the weight's type, for what is compiled from now on.
  void set_weight(std::string_view name, const Tensor& contents);

  /// The graph's primitives for its declared sizes: see docs/graph-text.md. The text holds no
  /// weights, and takes any as inputs, after the others.
  std::string to_text() const;
  /// Its sizes are fixed. The seeds of any random ops become one more input, an i64 for each.
  static Graph from_text(std::string_view text);

 private:
  friend struct api::Access;
  explicit Graph(std::shared_ptr<api::GraphState> state) : state_(std::move(state)) {}

  std::shared_ptr<api::GraphState> state_;
};

struct LoadOptions {
  /// Allows Winograd convolutions, which are faster and round differently.
  bool winograd = false;
  /// "int8" or "int4" rounds the weights of products to so many bits. Empty leaves them exact.
  std::string quantize = {};
};

/// Reads a model that torch.export.save wrote. Nothing in the file is unpickled or executed. The
/// graph holds the weights, so its inputs are only the model's own. See docs/deployment.md.
SPOTWELD_API Graph load(const std::filesystem::path& path, const LoadOptions& options = {});

/// `Graph::call`, for an op that takes a Value and gives one.
SPOTWELD_API Value call(std::string_view op, const std::vector<Operand>& operands);

/// Each op by its ATen name and overload, such as "add.Tensor", in order.
SPOTWELD_API std::vector<std::string> op_names();

/// The gradients of `y` by each of `xs`, which are inputs or any other floats but views. They are
/// values like any other, so they have gradients too. Where `y` does not depend on one, zeros.
///
/// `y` has one element, or else `cotangent` has its sizes and weights each.
SPOTWELD_API std::vector<Value> grad(const Value& y, const std::vector<Value>& xs,
                                     const std::optional<Value>& cotangent = none);

}  // namespace spotweld::cxx
