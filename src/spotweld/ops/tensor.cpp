#include "spotweld/ops/tensor.h"

#include <algorithm>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/promotion.h"

namespace spotweld::ops {

Tensor Tensor::argument(std::shared_ptr<Storage> storage, Layout layout, int argument) {
  Tensor tensor(std::move(storage), std::move(layout));
  tensor.argument_ = argument;
  return tensor;
}

Tensor Tensor::fresh(Value contents, DType dtype, Dims strides) {
  auto storage = std::make_shared<Storage>(contents, dtype, std::move(strides));
  return {storage, storage->whole()};
}

Tensor Tensor::reading(const Tensor& source, DType dtype, Layout whole, Storage::Reader reader) {
  auto storage = std::make_shared<Storage>(source, dtype, std::move(whole), std::move(reader));
  return {storage, storage->whole()};
}

Tensor Tensor::wrap(Graph& graph, Scalar number) {
  Tensor tensor = fresh(graph.constant(number), number.dtype(), {});
  tensor.number_ = number;
  return tensor;
}

Tensor Tensor::wrap_argument(Graph& graph, int argument, Scalar example, bool& is_read) {
  Tensor tensor = fresh(graph.input(argument, example.dtype(), {}), example.dtype(), {});
  tensor.number_ = example;
  tensor.is_number_read_ = &is_read;
  return tensor;
}

Tensor Tensor::absent(Graph& graph, DType dtype) {
  Tensor tensor = fresh(graph.constant(Scalar(0).to(dtype), {0}), dtype, {1});
  tensor.is_absent_ = true;
  return tensor;
}

const std::optional<Scalar>& Tensor::number() const {
  if (is_number_read_ != nullptr) *is_number_read_ = true;
  return number_;
}

Value Tensor::contents() const {
  Value stored = storage_->read(layout_);
  if (form_.is_negated) stored = cast(-cast(stored, compute_dtype(dtype())), stored.dtype());
  return is_detached_ ? detach(stored) : stored;
}

Tensor Tensor::in_form(Form form) const {
  Tensor tensor = *this;
  tensor.form_ = form;
  return tensor;
}

Value Tensor::value(DType dtype) const {
  if (number_ && is_number_read_ == nullptr) return graph().constant(number_->to(dtype));
  return cast(contents(), dtype);
}

Value Tensor::operand(DType dtype) const {
  const DType computed = compute_dtype(dtype);
  if (number_ && is_number_read_ == nullptr)
    return graph().constant(number_->to(dtype).to(computed));
  return dtype == this->dtype() ? value(computed) : cast(value(dtype), computed);
}

Tensor Tensor::view(Layout layout) const {
  Tensor tensor(storage_, std::move(layout));
  tensor.argument_ = argument_;
  tensor.view_number_ = storage_->number_a_view();
  tensor.is_detached_ = is_detached_;
  tensor.form_ = form_;
  return tensor;
}

Tensor Tensor::detached() const {
  Tensor tensor = view(layout_);
  tensor.is_detached_ = true;
  return tensor;
}

Tensor Tensor::copy(const Dims& sizes, Dims strides) const {
  return fresh(sizes == layout_.sizes ? contents() : reshape(contents(), sizes), dtype(),
               std::move(strides));
}

std::string to_string(const Tensor& tensor) {
  return std::string(name_of(tensor.dtype())) + to_string(tensor.sizes());
}

size_t wrap_dim(int64_t dim, size_t rank) {
  const auto count = static_cast<int64_t>(std::max<size_t>(rank, 1));
  if (dim < -count || dim >= count) {
    fail(ErrorKind::Index, "dimension {} is out of range: expected {} to {}", dim, -count,
         count - 1);
  }
  return static_cast<size_t>(dim < 0 ? dim + count : dim);
}

DimSet wrap_dims(const Dims& dims, size_t rank) {
  DimSet set = 0;
  for (const int64_t dim : dims) {
    const size_t d = wrap_dim(dim, rank);
    if (contains(set, d)) {
      fail(ErrorKind::Runtime, "dimension {} appears twice in {}", d, to_string(dims));
    }
    set |= dim_set(d);
  }
  return set & dims_below(rank);
}

}  // namespace spotweld::ops
