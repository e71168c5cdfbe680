#pragma once
#include <memory>
#include <optional>
#include <string>
#include <tuple>

#include "spotweld/ops/storage.h"
#include "spotweld/ops/strides.h"

namespace spotweld::ops {

/// A tensor as eager has it: sizes and strides over a storage that others may share.
class Tensor {
 public:
  static Tensor argument(std::shared_ptr<Storage> storage, Layout layout, int argument);
  /// A new tensor. `contents` has that dtype, or is float32 kept for a 16-bit float.
  static Tensor fresh(Value contents, DType dtype, Dims strides);
  /// All that a Storage with these arguments has.
  static Tensor reading(const Tensor& source, DType dtype, Layout whole, Storage::Reader reader);
  /// A Python number in a tensor's place: it has no dimensions, and the least say in promotion.
  static Tensor wrap(Graph& graph, Scalar number);
  /// The same for a number that kernels read from an argument. It is `example` in the call that is
  /// being planned, and asking for that sets `is_read`, since the plan then serves no other.
  static Tensor wrap_argument(Graph& graph, int argument, Scalar example, bool& is_read);

  /// A result that eager leaves undefined, which the user sees as None. It has no elements.
  static Tensor absent(Graph& graph, DType dtype);

  bool is_absent() const { return is_absent_; }
  Graph& graph() const { return storage_->graph(); }
  DType dtype() const { return storage_->dtype(); }
  const Layout& layout() const { return layout_; }
  const Dims& sizes() const { return layout_.sizes; }
  int64_t size(size_t dim) const { return layout_.sizes.at(dim); }
  size_t rank() const { return layout_.sizes.size(); }
  int64_t count() const { return element_count(layout_.sizes); }
  bool is_number() const { return number_.has_value(); }
  const std::optional<Scalar>& number() const;

  /// The methods above describe the memory. Only ops/complex may be given a complex tensor.
  const Form& form() const { return form_; }
  /// The same tensor, shown in another form.
  Tensor in_form(Form form) const;

  Storage& storage() const { return *storage_; }
  bool is_detached() const { return is_detached_; }
  bool is_view() const { return view_number_ != 0; }
  /// Equal for two that are one tensor to the user, and not merely views of the same elements.
  using Identity = std::tuple<const Storage*, int, std::optional<int>>;
  Identity identity() const { return {storage_.get(), view_number_, argument_}; }
  /// The argument that this is, or is a view of.
  std::optional<int> root_argument() const { return argument_; }

  /// The elements as the storage has them, which may be float32 kept for a 16-bit float.
  Value contents() const;
  /// The elements as they are now, in the tensor's dtype or in the given one.
  Value value() const { return value(dtype()); }
  Value value(DType dtype) const;
  /// The elements converted to `dtype`, and then to the dtype that computes on it.
  Value operand(DType dtype) const;
  Value operand() const { return operand(dtype()); }

  Tensor view(Layout layout) const;
  /// A view of the same memory, through which no gradient passes. Only for a standalone program.
  Tensor detached() const;
  /// A new tensor with these elements, in row-major order, under any dense layout.
  Tensor copy(const Dims& sizes, Dims strides) const;

 private:
  Tensor(std::shared_ptr<Storage> storage, Layout layout)
      : storage_(std::move(storage)), layout_(std::move(layout)) {}

  std::shared_ptr<Storage> storage_;
  Layout layout_;
  std::optional<int> argument_;
  std::optional<Scalar> number_;
  int view_number_ = 0;
  Form form_;
  bool is_absent_ = false;
  bool is_detached_ = false;
  bool* is_number_read_ = nullptr;  // If the number is read when the plan runs.
};

using spotweld::to_string;
/// "f32[8, 128]"
std::string to_string(const Tensor& tensor);

/// Counts a negative `dim` from the end, and checks it. As in eager, rank 0 takes 0 and -1.
size_t wrap_dim(int64_t dim, size_t rank);
/// Refuses a repeated dimension. Empty for rank 0.
DimSet wrap_dims(const Dims& dims, size_t rank);

constexpr DimSet dims_below(size_t rank) { return dim_set(rank) - 1; }

}  // namespace spotweld::ops
