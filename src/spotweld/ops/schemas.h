// The parameters that each op of the table is written for.
#pragma once
#include <string>
#include <string_view>
#include <vector>

#include "spotweld/ops/program.h"

namespace spotweld {

/// As in "Tensor self, int dim=-1". Empty for an op that the table lacks.
std::string_view known_parameters(std::string_view op);

/// The same list from a whole schema, as PyTorch prints it.
std::string parameters_in(std::string_view schema);

/// "Tensor self" and "int dim", without their defaults.
std::vector<std::string_view> each_parameter(std::string_view parameters);

struct SchemaParameter {
  std::string_view type;
  std::string_view name;
  std::string_view default_value;  ///< Empty if it has none.
};
std::vector<SchemaParameter> parameters_of(std::string_view op);
Operand default_of(const SchemaParameter& parameter);

/// Whether the op table has this op, and was written for this very schema. PyTorch sometimes
/// extends an op in place, and an operand that the table knows nothing of could change any result.
bool is_known_op(std::string_view op, std::string_view schema);

/// Refuses a call of an unknown op, or one whose operands are not those of its schema, in number
/// and kind. A host does this itself, so the ops count on it: they find some operands from the end,
/// and read a missing flag as false.
void require_schema(const Call& call);

}  // namespace spotweld
