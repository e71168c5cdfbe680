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
  const auto end_at = [&](size_t i) {
    const Tensor end = op.tensor(i);
    if (end.rank() != 0) reject("an end must have no dimensions, but is {}", to_string(end));
    return detach(end.value(DType::F64));
  };
  const Value first = end_at(0);
  const Value last = end_at(1);
  const Value step = steps > 1 ? (last - first) / (steps - 1) : first.constant_like(0);
  const Value index = cast(op.graph().iota(steps), DType::F64);
  return select(index < std::max<int64_t>(steps / 2, 1), index * step + first,
                (index - (steps - 1)) * step + last);
}

/// (row, col, offset, dtype). The upper triangle is the lower one of the matrix turned round.
Tensor triangle_indices(const OpCall& op, bool is_lower) {
  constexpr int64_t kMostExact = 1 << 24;  // For the root below.
  const Dims sizes = checked_sizes({op.integer(0), op.integer(1)});
  const int64_t rows = sizes[0];
  const int64_t columns = sizes[1];
  const DType dtype = op.dtype_or(3, DType::I64);
  if (std::max(rows, columns) > kMostExact || (dtype != DType::I64 && dtype != DType::I32))
    fail(ErrorKind::Unsupported, "gives {} positions in {}", name_of(dtype), to_string(sizes));
  const int64_t given = std::clamp(op.integer(2), -rows, columns);
  const int64_t offset = is_lower ? given : columns - rows - given;

  // From the row `top` on, rows grow by one from `width` elements, until they are whole.
  const int64_t top = std::clamp<int64_t>(-offset, 0, rows);
  const int64_t width = std::clamp<int64_t>(offset + top + 1, 0, columns);
  const int64_t growing = std::min(rows - top, columns - width);
  const int64_t sloped = growing * (2 * width + growing - 1) / 2;
  const int64_t count = sloped + (rows - top - growing) * columns;
  if (count == 0) return op.result(op.graph().constant(0, {2, 0}), dtype);

  const Value own = positions(op.graph(), {1, count}, 1);
  const Value k = is_lower ? own : (count - 1) - own;
  const int64_t odd = 2 * width - 1;
  const Value r = cast((sqrt(cast(k * 8 + odd * odd, DType::F64)) - odd) * 0.5, DType::I64);
  const Value row = select(k < sloped, r, (k - sloped) / columns + growing) + top;
  const Value column = select(k < sloped, k - ((r * (r + odd)) >> 1), (k - sloped) % columns);
  return op.result(
      is_lower ? concat({row, column}, 0) : concat({(rows - 1) - row, (columns - 1) - column}, 0),
      dtype);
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
  table.add(
      {"linspace", "linspace.Tensor_Tensor", "linspace.Tensor_Scalar", "linspace.Scalar_Tensor"},
      [](const OpCall& op) {
        const DType dtype = op.dtype_or(3, op.default_dtype());
        return op.result(evenly_spaced(op, dtype), dtype);
      });
  table.add({"logspace"}, [](const OpCall& op) {
    const DType dtype = op.dtype_or(4, op.default_dtype());
    return op.result(pow(op.real(3), evenly_spaced(op, dtype)), dtype);
  });
  table.add({"tril_indices"}, [](const OpCall& op) { return triangle_indices(op, true); });
  table.add({"triu_indices"}, [](const OpCall& op) { return triangle_indices(op, false); });
  table.add({"eye"}, [](const OpCall& op) { return eye(op, op.integer(0), op.integer(0)); });
  table.add({"eye.m"}, [](const OpCall& op) { return eye(op, op.integer(0), op.integer(1)); });
}

}  // namespace spotweld::ops
