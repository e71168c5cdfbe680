#include "spotweld/ops/out_forms.h"

#include <algorithm>

#include "spotweld/ops/decompose.h"
#include "spotweld/ops/promotion.h"
#include "spotweld/ops/schemas.h"
#include "spotweld/ops/split.h"

namespace spotweld::ops {
namespace {

bool is_among(const OpCall& op, std::string_view names) {
  return names.find(" " + op.name() + " ") != std::string_view::npos;
}

/// Whether eager computes as it would with no `out`, and then casts each element.
bool casts_result(const OpCall& op) {
  return is_among(op,
                  " acos add asin atan atan2 cos cosh div eq erf exp exp2 expm1 ge gt le log log10"
                  " log1p log2 logical_and logical_not logical_or logical_xor lt maximum minimum"
                  " mul ne reciprocal rsqrt sigmoid sin sinh sqrt sub tan tanh true_divide ");
}

/// Whether eager makes one sweep, in which it reads each element just before it writes it.
bool is_one_sweep(const OpCall& op) {
  return casts_result(op) ||
         is_among(op,
                  " abs addcdiv addcmul bitwise_and bitwise_not bitwise_or bitwise_xor ceil clamp"
                  " clamp_max clamp_min floor fmod gelu hypot lerp neg pow remainder round sign"
                  " silu square trunc where ");
}

void require_fit(const OpCall& op, const Tensor& out, const Tensor& result) {
  if (result.is_absent() || out.sizes() != result.sizes())
    fail(ErrorKind::Unsupported, "would resize {} to {}", to_string(out), to_string(result));
  // For arithmetic with a Scalar, eager copies the result, and only to a tensor of its dtype.
  const bool may_cast =
      casts_result(op) && can_store(result.dtype(), out.dtype()) &&
      (result.dtype() == DType::Bool || op.call().functional.find(".Scalar") == std::string::npos);
  if (out.form() != result.form() || (out.dtype() != result.dtype() && !may_cast)) {
    fail(ErrorKind::Unsupported, "would store {} in {}", to_string(result), to_string(out));
  }
  if (!is_one_sweep(op) && !result.layout().has_strides(out.layout().strides))
    fail(ErrorKind::Unsupported, "may change the strides {}", to_string(out.layout().strides));
}

void require_no_overlap(const Frame& frame, const OpCall& op, const Tensor& out) {
  int uses = 0;
  for_each_ref(op.call().operands, [&](Ref ref) {
    const auto* x = std::get_if<Tensor>(&frame.values.at(static_cast<size_t>(ref.id)));
    if (x == nullptr || &x->storage() != &out.storage() || are_disjoint(x->layout(), out.layout()))
      return;
    // One use is as the tensor to write to.
    if (x->layout() != out.layout() || x->form() != out.form() || (++uses > 1 && !is_one_sweep(op)))
      fail(ErrorKind::Unsupported, "an operand may overlap the tensor written to");
  });
}

}  // namespace

std::string functional_form_of(std::string_view op, std::string_view schema) {
  const std::string_view head = schema.substr(0, schema.rfind(") -> "));
  const auto outs = static_cast<size_t>(std::ranges::count(head, '!'));
  if (outs == 0 || head.find('!') < head.find("*, ")) return {};
  const std::string text = parameters_in(schema);
  std::vector<std::string_view> parameters = each_parameter(text);
  for (size_t i = 0; i < outs; ++i, parameters.pop_back()) {
    if (!parameters.back().starts_with("Tensor ")) return {};
  }
  const std::string_view name = op.substr(0, op.find('.'));
  for (const std::string& other : op_table().names()) {
    if (other.substr(0, other.find('.')) == name && op_table().find(other)->may_write == nullptr &&
        each_parameter(known_parameters(other)) == parameters)
      return other;
  }
  return {};
}

Call functional_call(const Call& call) {
  return {call.functional,
          {call.operands.begin(), call.operands.end() - call.result_count},
          call.result_count,
          call.location};
}

Results store_in_outs(const Frame& frame, const OpCall& op, const std::vector<Tensor>& results) {
  if (std::ssize(results) != op.call().result_count)
    fail(ErrorKind::Unsupported, "gives another number of tensors than it writes to");
  if (op.graph().keeps_markers())
    op.decline("autograd must see whether an operand needs a gradient", Split::Kind::Delegated);
  if (op.name() == "binary_cross_entropy")
    fail(ErrorKind::Unsupported, "eager keeps every element's loss in the tensor written to");
  std::vector<Tensor> outs;
  for (const Tensor& result : results) {
    const Tensor& out =
        outs.emplace_back(op.tensor(op.operand_count() - results.size() + outs.size()));
    require_fit(op, out, result);
    require_no_overlap(frame, op, out);
    op.write(out, out.dtype() == result.dtype() ? result.contents() : result.value());
  }
  return outs;
}

std::span<const Operand> destinations_of(const Call& call) {
  if (!may_mutate(call)) return {};
  const std::span operands(call.operands);
  return call.functional.empty() ? operands.first(1)
                                 : operands.last(static_cast<size_t>(call.result_count));
}

const Op* entry_of(const Call& call) {
  return op_table().find(call.functional.empty() ? call.op : call.functional);
}

}  // namespace spotweld::ops
