// Softmax and its variants. The result is always contiguous.
#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/statistics.h"

namespace spotweld::ops {
namespace {

using Formula = Value (*)(Value x, const SoftmaxTerms& terms);

Value probabilities(Value /*x*/, const SoftmaxTerms& terms) {
  return terms.exponentials * (1 / terms.total);
}

Value log_probabilities(Value x, const SoftmaxTerms& terms) { return terms.log_probability(x); }

Tensor softmax(const OpCall& op, DType dtype, Formula formula) {
  const Tensor input = op.tensor(0);
  const DimSet dims = wrap_dims({op.integer(1)}, input.rank());
  if (input.count() == 0) return op.result(input.value(dtype), dtype);
  require_dtype(dtype, Takes::Floats);
  const Value x = input.operand(dtype);
  return op.result(formula(x, softmax_terms(x, dims)), dtype);
}

Decomposition with_dtype(Formula formula) {
  return [formula](const OpCall& op) {
    return softmax(op, op.dtype_or(2, op.tensor(0).dtype()), formula);
  };
}

Decomposition with_widening_flag(Formula formula) {
  return [formula](const OpCall& op) {
    const Tensor x = op.tensor(0);
    if (op.flag(2) && x.dtype() != DType::F16) {
      reject("half_to_float needs f16, but got {}", to_string(x));
    }
    return softmax(op, op.flag(2) ? DType::F32 : x.dtype(), formula);
  };
}

}  // namespace

void add_softmax(Table& table) {
  table.add({"softmax.int"}, with_dtype(probabilities));
  table.add({"log_softmax.int"}, with_dtype(log_probabilities));
  table.add({"_softmax"}, with_widening_flag(probabilities));
  table.add({"_log_softmax"}, with_widening_flag(log_probabilities));
}

}  // namespace spotweld::ops
