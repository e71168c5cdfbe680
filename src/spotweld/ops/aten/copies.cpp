// Casts, copies and fills.
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/shaping.h"

namespace spotweld::ops {
namespace {

/// An explicit cast rounds even when float32 is kept between ops.
Tensor converted_copy(const Tensor& x, DType dtype, MemoryFormat format) {
  Dims strides = copy_strides(x.layout(), format);
  if (dtype == x.dtype()) return x.copy(x.sizes(), std::move(strides));
  return Tensor::fresh(x.value(dtype), dtype, std::move(strides));
}

/// Every overload of `to` ends with `copy` and `memory_format`.
Tensor to(const OpCall& op, DType dtype) {
  Tensor x = op.tensor(0);
  const size_t last = op.operand_count() - 1;
  const MemoryFormat format = op.format_or(last, MemoryFormat::Preserve);
  const bool in_format = format == MemoryFormat::Preserve || format == suggested_format(x.layout());
  if (dtype == x.dtype() && in_format && !op.flag(last - 1)) return x;
  return converted_copy(x, dtype, format);
}

Tensor copy_into(const OpCall& op) {
  Tensor self = op.tensor(0);
  const Tensor source = op.tensor(1);
  // Assigning to x[i] after x[i] += y copies a view onto itself.
  if (&self.storage() == &source.storage() && self.layout() == source.layout() &&
      self.form() == source.form())
    return self;
  op.write(self, replacing(self, source.value(self.dtype())));
  require_no_partial_overlap(self, source);
  return self;
}

Value filler(const OpCall& op) {
  const DType dtype = op.tensor(0).dtype();
  if (!op.has(1)) return op.graph().constant(Scalar(0).to(dtype));
  if (!op.is_tensor(1)) return op.parameter(1, dtype);
  const Tensor value = op.tensor(1);
  if (value.rank() != 0) reject("the value must have no dimensions, but is {}", to_string(value));
  return value.value(dtype);
}

/// It accepts an expanded tensor, if the value is a number. Eager copies one that is a tensor.
Tensor fill_in_place(const OpCall& op) {
  Tensor self = op.tensor(0);
  Layout distinct = self.layout();
  const bool copies = op.has(1) && op.is_tensor(1);
  for (size_t d = 0; d < self.rank() && !copies; ++d) {
    if (distinct.strides[d] == 0 && distinct.sizes[d] > 1) distinct.sizes[d] = 1;
  }
  const Tensor target = self.view(std::move(distinct));
  op.write(target, replacing(target, filler(op)));
  return self;
}

}  // namespace

void add_copies(Table& table) {
  table.add({"to.dtype", "to.dtype_layout"},
            [](const OpCall& op) { return to(op, op.dtype_or(1, op.tensor(0).dtype())); });
  table.add({"to.device"},
            [](const OpCall& op) { return to(op, op.dtype_or(2, op.tensor(0).dtype())); });
  table.add({"to.other"}, [](const OpCall& op) { return to(op, op.tensor(1).dtype()); });
  table.add({"type_as"}, [](const OpCall& op) {
    const Tensor x = op.tensor(0);
    const DType dtype = op.tensor(1).dtype();
    return dtype == x.dtype() ? x : converted_copy(x, dtype, MemoryFormat::Preserve);
  });
  table.add({"_to_copy"}, [](const OpCall& op) {
    const Tensor x = op.tensor(0);
    return converted_copy(x, op.dtype_or(1, x.dtype()), op.format_or(6, MemoryFormat::Preserve));
  });
  table.add({"clone"}, [](const OpCall& op) {
    const Tensor x = op.tensor(0);
    return converted_copy(x, x.dtype(), op.format_or(1, MemoryFormat::Preserve));
  });
  table.add({"lift_fresh_copy"}, [](const OpCall& op) {
    return converted_copy(op.tensor(0), op.tensor(0).dtype(), MemoryFormat::Contiguous);
  });
  table.add({"contiguous"}, [](const OpCall& op) {
    return contiguous(op.tensor(0), op.format_or(1, MemoryFormat::Contiguous));
  });

  table.add_mutating({"copy_"}, copy_into);
  table.add({"copy"}, [](const OpCall& op) {
    const Tensor x = op.tensor(0);
    if (!is_dense(x.layout())) fail(ErrorKind::Unsupported, "eager's copy keeps the gaps");
    const Value value = broadcast(op.tensor(1).value(x.dtype()), x.sizes());
    return op.result(replacing(x, value), x.dtype(), x.layout().strides);
  });
  table.add_mutating({"fill_.Scalar", "fill_.Tensor", "zero_"}, fill_in_place);
  table.add({"fill.Scalar", "fill.Tensor"}, [](const OpCall& op) {
    const Tensor x = op.tensor(0);
    return op.result(broadcast(replacing(x, filler(op)), x.sizes()), x.dtype(),
                     copy_strides(x.layout()));
  });
}

}  // namespace spotweld::ops
