#include "spotweld/ops/complex/table.h"

#include <algorithm>

namespace spotweld::ops {

void ComplexTable::add(Table::Names names, const ComplexDecomposition& decompose) {
  for (const std::string_view name : names)
    ensure(ops_.emplace(name, decompose).second, "each op has one complex entry");
}

void ComplexTable::add_with_in_place(Table::Names names, const ComplexDecomposition& decompose) {
  add(names, decompose);
  for (const std::string_view name : names) {
    add({in_place_name(name)}, [decompose, name = std::string(name)](const ComplexCall& op) {
      Call functional = op.call();
      functional.op = name;
      return op.overwrite(decompose(op.with(functional)).tensors.front().contents());
    });
  }
}

const ComplexDecomposition* ComplexTable::find(std::string_view name) const {
  const auto entry = ops_.find(name);
  return entry == ops_.end() ? nullptr : &entry->second;
}

const ComplexTable& complex_table() {
  static const ComplexTable table = [] {
    ComplexTable all;
    add_complex_arithmetic(all);
    add_complex_views(all);
    add_linear_ops(all);
    add_pair_ops(all);
    return all;
  }();
  return table;
}

bool is_complex(Frame& frame, const Call& call) {
  const ComplexCall op(frame, call);
  return call.op == "view_as_complex" || call.op == "complex" || call.op == "polar" ||
         std::ranges::any_of(call.operands, [&](const Operand& x) { return op.is_complex(x); });
}

Results decompose_complex(Frame& frame, const Call& call) {
  const ComplexDecomposition* entry = complex_table().find(call.op);
  if (entry == nullptr) fail(ErrorKind::Unsupported, "has no kernel for complex numbers");
  return (*entry)(ComplexCall(frame, call));
}

}  // namespace spotweld::ops
