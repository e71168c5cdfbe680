#include "spotweld/ops/composer.h"

#include "spotweld/ops/schemas.h"

namespace spotweld::ops {

Operand Composer::add(const Tensor& x) {
  frame_.values.emplace_back(x);
  return {Ref{static_cast<int>(frame_.values.size()) - 1}};
}

std::vector<Tensor> Composer::all(std::string_view op, std::initializer_list<Term> terms) {
  Call call{std::string(op), {}};
  for (const Term& term : terms) {
    if (const auto* tensors = std::get_if<std::vector<Tensor>>(&term.value)) {
      Operand::List list;
      for (const Tensor& x : *tensors) list.push_back(add(x));
      call.operands.emplace_back().value = std::move(list);
    } else {
      const auto* tensor = std::get_if<Tensor>(&term.value);
      call.operands.push_back(tensor != nullptr ? add(*tensor) : std::get<Operand>(term.value));
    }
  }
  const std::vector<SchemaParameter> parameters = parameters_of(op);
  for (size_t i = terms.size(); i < parameters.size(); ++i)
    call.operands.push_back(default_of(parameters[i]));
  const Op* entry = op_table().find(op);
  ensure(entry != nullptr, "an op is made of ops in the table");
  return entry->decompose(OpCall(frame_, call)).tensors;
}

}  // namespace spotweld::ops
