// The ops that kernels run on complex tensors. Such a tensor is a real one with a last dimension of
// two (see Form), so the graph and everything after it know only real numbers.
#pragma once
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "spotweld/ops/complex/call.h"
#include "spotweld/ops/table.h"

namespace spotweld::ops {

using ComplexDecomposition = std::function<Results(const ComplexCall&)>;

class ComplexTable {
 public:
  void add(Table::Names names, const ComplexDecomposition& decompose);
  /// Also adds the in-place forms, which the op table must have too.
  void add_with_in_place(Table::Names names, const ComplexDecomposition& decompose);

  const ComplexDecomposition* find(std::string_view name) const;

 private:
  std::map<std::string, ComplexDecomposition, std::less<>> ops_;
};

const ComplexTable& complex_table();

/// Whether a call has a complex operand or result.
bool is_complex(Frame& frame, const Call& call);
Results decompose_complex(Frame& frame, const Call& call);

/// Runs an op's entry for reals on each part. Its result is made of the operands at `terms`.
Tensor on_each_part(const ComplexCall& op, const std::vector<size_t>& terms);

void add_complex_arithmetic(ComplexTable& table);
void add_complex_views(ComplexTable& table);
void add_linear_ops(ComplexTable& table);
void add_pair_ops(ComplexTable& table);

}  // namespace spotweld::ops
