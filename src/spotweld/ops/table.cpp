#include "spotweld/ops/table.h"

#include <algorithm>

#include "spotweld/ops/elementwise.h"
#include "spotweld/ops/schemas.h"

namespace spotweld::ops {
namespace {

/// A mask that is about to overwrite the first operand. That gets a gradient of zeros, and so does
/// the other side of a comparison.
Value overwriting_mask(const OpCall& op, Value mask) {
  const Tensor self = op.tensor(0);
  const bool compares = !op.name().starts_with("logical");
  if (compares && op.graph().keeps_markers() && is_float(self.dtype()) && op.is_tensor(1) &&
      is_float(op.tensor(1).dtype())) {
    mask = stepwise(cast(mask, compute_dtype(self.dtype())), {op.tensor(1).operand()});
  }
  return replacing(self, mask);
}

Tensor apply_in_place(const OpCall& op, const Decomposition& decompose) {
  Tensor self = op.tensor(0);
  const Tensor result = decompose(op).tensors.front();
  if (!can_store(result.dtype(), self.dtype()) || result.sizes() != self.sizes()) {
    reject("the result is {}, which cannot be stored in {}", to_string(result), to_string(self));
  }
  const Value value = result.contents();
  op.write(self, result.dtype() == DType::Bool ? overwriting_mask(op, value) : value);
  // Eager reads a fill's value before it writes.
  const size_t streamed = op.name() == "masked_fill_" ? 2 : op.operand_count();
  for (size_t i = 1; i < streamed; ++i) {
    if (op.is_tensor(i)) require_no_partial_overlap(self, op.tensor(i));
  }
  return self;
}

Table build_table() {
  Table table;
  for (const auto add_family :
       {add_activations, add_attention,      add_binary_ops,     add_convolutions,
        add_products,    add_standalone_ops, add_copies,         add_dropout,
        add_factories,   add_indexing,       add_losses,         add_normalizations,
        add_pooling,     add_random_ops,     add_rearrangements, add_reductions,
        add_resizing,    add_sampling,       add_scatters,       add_size_arithmetic,
        add_softmax,     add_ternary_ops,    add_unary_ops,      add_views,
        add_scans,       add_sorts,          add_recurrences}) {
    add_family(table);
  }
  for (const auto add_family :
       {add_assemblies, add_distances, add_float_parts, add_order_statistics,
        add_scatter_reductions, add_special_functions}) {
    add_family(table);
  }
  // These are made of the others.
  add_view_copies(table);
  add_foreach_ops(table);
  add_backward_ops(table);
  add_composites(table);
  add_einsum(table);
  return table;
}

}  // namespace

std::string in_place_name(std::string_view name) {
  if (name == "pow.Tensor_Scalar") return "pow_.Scalar";
  if (name == "pow.Tensor_Tensor") return "pow_.Tensor";
  if (name == "floor_divide") return "floor_divide_.Tensor";
  std::string renamed(name);
  if (name.starts_with("__")) return renamed.insert(2, "i");
  return renamed.insert(std::min(name.find('.'), name.size()), "_");
}

void Table::insert(std::string_view name, Op op) {
  op.parameter_count = each_parameter(known_parameters(name)).size();
  ensure(ops_.emplace(name, std::move(op)).second, "each op has one entry");
}

void Table::add(Names names, const Decomposition& decompose) {
  for (const std::string_view name : names) insert(name, {decompose});
}

void Table::add(Names names, const Decomposition& decompose, const Library& library) {
  for (const std::string_view name : names)
    insert(name, {.decompose = decompose, .library = &library});
}

void Table::add(Names names, const Decomposition& decompose, Scope scope) {
  for (const std::string_view name : names) insert(name, {.decompose = decompose, .scope = scope});
}

void Table::add_mutating(Names names, const Decomposition& decompose,
                         bool (*may_write)(const Call&)) {
  for (const std::string_view name : names) insert(name, {decompose, may_write});
}

void Table::add_with_in_place(Names names, const Decomposition& decompose) {
  add(names, decompose);
  const auto in_place = [decompose](const OpCall& op) { return apply_in_place(op, decompose); };
  for (const std::string_view name : names) insert(in_place_name(name), {in_place, always});
}

const Op* Table::find(std::string_view name) const {
  const auto entry = ops_.find(name);
  return entry == ops_.end() ? nullptr : &entry->second;
}

std::vector<std::string> Table::names(Scope scope) const {
  std::vector<std::string> all;
  all.reserve(ops_.size());
  for (const auto& [name, op] : ops_) {
    if (op.scope <= scope) all.push_back(name);
  }
  return all;
}

const Table& op_table() {
  static const Table table = build_table();
  return table;
}

}  // namespace spotweld::ops
