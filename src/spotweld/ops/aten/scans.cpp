// Running totals along one dimension, and the way back from the totals that row pointers are.
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/selection.h"
#include "spotweld/ops/shaping.h"
#include "spotweld/ops/statistics.h"

namespace spotweld::ops {
namespace {

Value scan_along(const OpCall& op, Fn combine, Value x, size_t dim, Value factors = {}) {
  op.require_cpu();
  return scan({combine, static_cast<int>(dim)}, is_float(x.dtype()) ? x : cast(x, DType::I64),
              factors);
}

Tensor accumulate(const OpCall& op, Fn combine) {
  const Tensor x = op.tensor(0);
  const size_t dim = wrap_dim(op.integer(1), x.rank());
  const bool keeps_dtype = is_float(x.dtype()) || op.name().ends_with('_');
  const DType dtype = op.dtype_or(2, keeps_dtype ? x.dtype() : DType::I64);
  if (op.name().ends_with('_') && dtype != x.dtype())
    reject("cannot store {} totals in {}", name_of(dtype), to_string(x));
  if (x.rank() == 0 || x.count() == 0) return op.result(x.value(dtype), dtype);
  require_dtype(dtype, Takes::Numbers);
  const Value terms = x.operand(dtype);
  // Masked sums cost ten times a scan, but they fuse, and run on every target. They suit the
  // positions and masks that models build.
  constexpr int64_t kMostMasked = 4096;
  const bool has_scans = !op.conventions().masks_bad_indices && !op.is_standalone();
  const int64_t most = is_float(dtype) && has_scans ? kMostMasked / 16 : kMostMasked;
  if (combine != Fn::Add || x.count() > most)
    return op.result(scan_along(op, combine, terms, dim), dtype);
  // Eager keeps the running total of f32 in f64.
  return op.result(running_totals(dtype == DType::F32 ? cast(terms, DType::F64) : terms, dim),
                   dtype);
}

/// Of equal extremes the last counts, and so does the last NaN.
Results running_extremes(const OpCall& op, Fn combine) {
  const Tensor x = op.tensor(0);
  const size_t dim = wrap_dim(op.integer(1), x.rank());
  if (x.rank() == 0 || x.count() == 0) {
    return {op.result(x.value(), x.dtype()),
            op.result(op.graph().constant(0, x.sizes()), DType::I64)};
  }
  const Value terms = x.operand();
  const Value extremes = cast(scan_along(op, combine, detach(terms), dim), terms.dtype());
  const Value records =
      select(is_nan(terms) | eq(terms, extremes), positions(op.graph(), x.sizes(), dim), 0);
  const std::vector<Value> where = positions_with(scan_along(op, Fn::Max, records, dim), dim);
  const Value values = op.graph().keeps_markers() ? gather(x.value(), where) : extremes;
  return {op.result(values, x.dtype()), op.result(where[dim], DType::I64)};
}

/// Sums the exponentials relative to the running maximum. That is rounded to a whole number, so it
/// seldom changes, and the errors of rescaling the sum do not pile up.
Tensor logcumsumexp(const OpCall& op) {
  const Tensor x = op.tensor(0);
  const size_t dim = wrap_dim(op.integer(1), x.rank());
  require_dtype(x.dtype(), Takes::Floats);
  if (x.rank() == 0 || x.count() == 0) return op.result(x.value(), x.dtype());
  const Value terms = x.operand();
  const Value shift = round(scan_along(op, Fn::Max, detach(terms), dim));
  const Value before = pad(shift, dim, 1, -1, Scalar::lowest(shift.dtype()));
  const Value factors = select(is_finite(shift), exp(before - shift), 0);
  const Value scaled = exp(select(is_finite(shift), terms - shift, 0));
  return op.result(shift + log(scan_along(op, Fn::Add, scaled, dim, factors)), x.dtype());
}

Value checked_pointers(const OpCall& op, const Tensor& pointers, int64_t entries) {
  const Value given = pointers.value(DType::I64);
  const Value at = op.graph().iota(given.count());
  const Value before = pad(given, 0, 1, -1, 0);
  const Value is_right = (given >= before) & (given <= entries) & ((at > 0) | eq(given, 0)) &
                         ((at < given.count() - 1) | eq(given, entries));
  op.check(at, is_right, ErrorKind::Runtime, op.flag(3) ? "column pointer " : "row pointer ",
           fmt::format(" is wrong: they must rise from 0 to {}", entries));
  return given;
}

/// (crow_indices, col_indices, out_int32, transpose)
Tensor expand_pointers(const OpCall& op) {
  op.require_cpu();
  const Tensor pointers = op.tensor(0);
  const Tensor others = op.tensor(1);
  if (pointers.rank() != 1 || others.rank() != 1 || pointers.count() < 2)
    fail(ErrorKind::Unsupported, "kernels take one matrix, with at least one row");
  require_index_dtype(pointers);
  require_index_dtype(others);
  const Value ids = segment_ids(checked_pointers(op, pointers, others.count()), others.count());
  std::vector rows{unsqueeze(ids, 0), unsqueeze(others.value(DType::I64), 0)};
  if (op.flag(3)) std::swap(rows[0], rows[1]);
  return op.result(concat(rows, 0), op.flag(2) ? DType::I32 : DType::I64);
}

}  // namespace

void add_scans(Table& table) {
  table.add_with_in_place({"cumsum"}, [](const OpCall& op) { return accumulate(op, Fn::Add); });
  table.add_with_in_place({"cumprod"}, [](const OpCall& op) { return accumulate(op, Fn::Mul); });
  table.add({"cummax"}, [](const OpCall& op) { return running_extremes(op, Fn::Max); });
  table.add({"cummin"}, [](const OpCall& op) { return running_extremes(op, Fn::Min); });
  table.add({"logcumsumexp"}, logcumsumexp);
  table.add({"_convert_indices_from_csr_to_coo"}, expand_pointers);
}

}  // namespace spotweld::ops
