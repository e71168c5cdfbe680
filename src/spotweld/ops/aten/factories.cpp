// Tensors made from sizes and numbers.
#include <algorithm>
#include <cmath>
#include <limits>

#include "spotweld/ops/elementwise.h"

namespace spotweld::ops {
namespace {

Dims checked_sizes(Dims sizes) {
  for (const int64_t size : sizes) {
    if (size < 0) reject("the sizes {} cannot be negative", to_string(sizes));
  }
  return sizes;
}

/// Gives the elements of a new tensor. A fill that is an operand is at position `fill`.
using Filler = Value (*)(const OpCall& op, size_t fill, DType dtype, const Dims& sizes);

Value with_operand(const OpCall& op, size_t fill, DType dtype, const Dims& sizes) {
  return broadcast(op.parameter(fill, dtype), sizes);
}

template <int kNumber>
Value with_number(const OpCall& op, size_t /*fill*/, DType dtype, const Dims& sizes) {
  return op.graph().constant(Scalar(kNumber).to(dtype), sizes);
}

Value with_anything(const OpCall& op, size_t /*fill*/, DType dtype, const Dims& sizes) {
  if (!op.is_on(Mode::PoisonsEmpty))
    return op.graph().add({prim::Constant{Scalar(0).to(dtype), true}, dtype, sizes});
  const Scalar nan(std::numeric_limits<double>::quiet_NaN());
  return op.graph().constant(is_float(dtype) ? nan.to(dtype) : Scalar::highest(dtype), sizes);
}

/// One fill in its three forms.
void add_fills(Table& table, const std::string& name, std::string_view plain, Filler filler) {
  // After the dtype come layout, device, pin_memory, and in some forms memory_format.
  const size_t skip = filler == with_operand ? 1 : 0;
  table.add({plain}, [=](const OpCall& op) {
    const Dims sizes = checked_sizes(op.integers(0));
    const bool is_whole = skip == 1 && !is_float(op.dtype_of_number(1));
    const DType dtype =
        op.dtype_or(1 + skip, is_whole ? op.dtype_of_number(1) : op.default_dtype());
    const MemoryFormat format = op.format_or(5 + skip, MemoryFormat::Contiguous);
    return op.result(filler(op, 1, dtype, sizes), dtype, format_strides(sizes, format));
  });
  table.add({name + "_like"}, [=](const OpCall& op) {
    const Tensor x = op.tensor(0);
    const DType dtype = op.dtype_or(1 + skip, x.dtype());
    const MemoryFormat format = op.format_or(5 + skip, MemoryFormat::Preserve);
    return op.result(filler(op, 1, dtype, x.sizes()), dtype, copy_strides(x.layout(), format));
  });
  table.add({"new_" + name}, [=](const OpCall& op) {
    const DType dtype = op.dtype_or(2 + skip, op.tensor(0).dtype());
    return op.result(filler(op, 2, dtype, checked_sizes(op.integers(1))), dtype);
  });
}

Tensor arange(const OpCall& op, Scalar start, Scalar end, Scalar step) {
  const bool whole = !is_float(start.dtype()) && !is_float(end.dtype()) && !is_float(step.dtype());
  const DType dtype = op.dtype_or(op.operand_count() - 4, whole ? DType::I64 : op.default_dtype());
  require_dtype(dtype, Takes::Numbers);
  if (!whole && !is_float(dtype)) fail(ErrorKind::Unsupported, "counts integers by float bounds");

  const double length = whole ? static_cast<double>(end.as_int() - start.as_int())
                              : end.as_double() - start.as_double();
  const double steps = length / step.as_double();
  if (!(steps >= 0 && steps < 0x1p53)) {
    reject("cannot count from {} to {} in steps of {}", to_string(start), to_string(end),
           to_string(step));
  }
  const Value iota = op.graph().iota(static_cast<int64_t>(std::ceil(steps)));
  const Value index = whole ? iota : cast(iota, DType::F64);
  const Value scaled = step.as_double() == 1 ? index : index * step;
  return op.result(start.as_double() == 0 && whole ? scaled : scaled + start, dtype);
}

/// Each half counts from its own end, so that both ends are exact.
Value evenly_spaced(const OpCall& op, DType dtype) {
  const int64_t steps = op.integer(2);
  if (steps < 0) reject("the number of steps cannot be {}", steps);
  if (!is_float(dtype) || is_half(dtype))
    fail(ErrorKind::Unsupported, "eager rounds each step to {}", name_of(dtype));
  const double step = steps > 1 ? (op.real(1) - op.real(0)) / static_cast<double>(steps - 1) : 0;
  const Value index = cast(op.graph().iota(steps), DType::F64);
  return select(index < std::max<int64_t>(steps / 2, 1), index * step + op.real(0),
                (index - (steps - 1)) * step + op.real(1));
}

Tensor eye(const OpCall& op, int64_t rows, int64_t columns) {
  const Dims sizes = checked_sizes({rows, columns});
  return op.result(eq(positions(op.graph(), sizes, 0), positions(op.graph(), sizes, 1)),
                   op.dtype_or(op.operand_count() - 4, op.default_dtype()));
}

}  // namespace

void add_factories(Table& table) {
  add_fills(table, "full", "full", with_operand);
  add_fills(table, "ones", "ones", with_number<1>);
  add_fills(table, "zeros", "zeros", with_number<0>);
  add_fills(table, "empty", "empty.memory_format", with_anything);
  table.add({"scalar_tensor"}, [](const OpCall& op) {
    const DType dtype = op.dtype_or(1, op.default_dtype());
    return op.result(op.parameter(0, dtype), dtype);
  });
  table.add({"arange"}, [](const OpCall& op) { return arange(op, 0, op.scalar(0), 1); });
  table.add({"arange.start"},
            [](const OpCall& op) { return arange(op, op.scalar(0), op.scalar(1), 1); });
  table.add({"arange.start_step"},
            [](const OpCall& op) { return arange(op, op.scalar(0), op.scalar(1), op.scalar(2)); });
  table.add({"linspace"}, [](const OpCall& op) {
    const DType dtype = op.dtype_or(3, op.default_dtype());
    return op.result(evenly_spaced(op, dtype), dtype);
  });
  table.add({"logspace"}, [](const OpCall& op) {
    const DType dtype = op.dtype_or(4, op.default_dtype());
    return op.result(pow(op.real(3), evenly_spaced(op, dtype)), dtype);
  });
  table.add({"eye"}, [](const OpCall& op) { return eye(op, op.integer(0), op.integer(0)); });
  table.add({"eye.m"}, [](const OpCall& op) { return eye(op, op.integer(0), op.integer(1)); });
}

}  // namespace spotweld::ops
