#include "spotweld/torchscript/operator.h"

#include <algorithm>

#include "spotweld/ops/out_forms.h"
#include "spotweld/ops/schemas.h"

namespace spotweld::torchscript {
namespace {

constexpr std::string_view kAten = "aten::";

bool is_tensor(const Type& type) { return type.kind == TypeKind::Tensor; }

bool returns_tensors(const Schema& schema) {
  const std::vector<Type>& results = schema.results;
  if (results.empty()) {
    return std::ranges::any_of(schema.parameters, [](const Schema::Parameter& parameter) {
      return parameter.type.is_written && parameter.type.holds_tensors();
    });
  }
  if (results.size() == 1 && results[0].kind == TypeKind::List) {
    return is_tensor(results[0].elements[0]);
  }
  return std::ranges::all_of(results, is_tensor);
}

void describe(Operator& op, const std::string& text) {
  const Schema& schema = *op.schema;
  op.returns_tensors = returns_tensors(schema) && !schema.is_variadic;
  if (!op.returns_tensors || !schema.name.starts_with(kAten)) return;

  std::string name = op.name + (schema.overload.empty() ? "" : "." + schema.overload);
  op.is_cut = name == "select.int" || name == "slice.Tensor" || name == "narrow";
  // TorchScript has its own forms of these, without the memory format.
  op.table_takes_more = name == "to.prim_Device" || name == "to.prim_dtype";
  if (op.table_takes_more) name = name == "to.prim_Device" ? "to.device" : "to.dtype";
  op.functional = ops::functional_form_of(name, text);
  if (op.table_takes_more || !op.functional.empty() || is_known_op(name, text))
    op.table_name = name;
}

}  // namespace

OperatorRef Linker::link(const std::string& kind, const std::string& schema, const Handle& callee) {
  OperatorRef& linked = linked_[{schema.empty() ? kind : schema, callee}];
  if (linked) return linked;
  auto op = std::make_shared<Operator>();
  op->id = count_++;
  op->name = kind.substr(kind.rfind(':') + 1);
  if (!schema.empty()) {
    op->schema = parse_schema(schema);
    describe(*op, schema);
  }
  op->host = host_.link(op->schema ? &*op->schema : nullptr, callee);
  return linked = op;
}

std::optional<std::string> Linker::resolve(const std::string& kind,
                                           std::span<const Type* const> operands) {
  const auto [entry, is_new] = overloads_.try_emplace(kind);
  if (is_new) {
    for (const std::string& text : host_.overloads(kind)) {
      entry->second.emplace_back(text, parse_schema(text));
    }
  }
  for (const auto& [text, schema] : entry->second) {
    if (schema.takes(operands)) return text;
  }
  return std::nullopt;
}

}  // namespace spotweld::torchscript
