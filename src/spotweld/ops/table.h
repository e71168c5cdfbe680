// The op table. The entries are in aten/, one file for each family.
#pragma once
#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "spotweld/ops/op_call.h"

namespace spotweld::ops {

/// What an op returns, with tuples and lists flattened.
struct Results {
  Results(Tensor tensor) : tensors{std::move(tensor)} {}
  Results(std::initializer_list<Tensor> list) : tensors(list) {}
  Results(std::vector<Tensor> list) : tensors(std::move(list)) {}
  explicit Results(Scalar value) : number(value) {}

  std::vector<Tensor> tensors;
  std::optional<Scalar> number;  ///< Only from the ops of size_arithmetic.h.
};

using Decomposition = std::function<Results(const OpCall&)>;

/// Which programs may call an op.
enum class Scope : uint8_t {
  Anywhere,
  Standalone,  ///< Those with no host, which would do the job itself: see Program::is_standalone.
  Internal,    ///< The same, but the user never names it.
};

/// A family of ops for which a host has tuned libraries, and runs them where we have no tiles.
struct Library {
  std::string_view family;    ///< "matrix products"
  bool saves_result = false;  ///< The host's backward pass reads what its forward pass returned.
};

struct Op {
  /// Validates the operands, and gives the results with eager's dtypes, strides and aliasing.
  Decomposition decompose;
  /// Whether a call may write to a tensor. Null for an op that never does.
  bool (*may_write)(const Call&) = nullptr;
  size_t parameter_count = 0;  ///< Of the schema that it was written for.
  const Library* library = nullptr;
  Scope scope = Scope::Anywhere;
};

class Table {
 public:
  /// Overloads and aliases that share an entry, as in Call::op.
  using Names = std::initializer_list<std::string_view>;

  void add(Names names, const Decomposition& decompose);
  void add_mutating(Names names, const Decomposition& decompose,
                    bool (*may_write)(const Call&) = always);
  /// Also adds the in-place forms, which store the result in the first operand.
  void add_with_in_place(Names names, const Decomposition& decompose);

  void add(Names names, const Decomposition& decompose, const Library& library);
  void add(Names names, const Decomposition& decompose, Scope scope);

  const Op* find(std::string_view name) const;
  /// Of the ops whose scope is at least as wide.
  std::vector<std::string> names(Scope scope = Scope::Anywhere) const;

 private:
  static bool always(const Call& /*call*/) { return true; }
  void insert(std::string_view name, Op op);

  std::map<std::string, Op, std::less<>> ops_;
};

const Table& op_table();

/// "add.Tensor" gives "add_.Tensor".
std::string in_place_name(std::string_view name);

void add_activations(Table& table);
void add_assemblies(Table& table);
void add_attention(Table& table);
void add_backward_ops(Table& table);
void add_binary_ops(Table& table);
void add_composites(Table& table);
void add_convolutions(Table& table);
void add_copies(Table& table);
void add_distances(Table& table);
void add_dropout(Table& table);
void add_einsum(Table& table);
void add_factories(Table& table);
void add_float_parts(Table& table);
void add_foreach_ops(Table& table);
void add_indexing(Table& table);
void add_losses(Table& table);
void add_normalizations(Table& table);
void add_order_statistics(Table& table);
void add_pooling(Table& table);
void add_products(Table& table);
void add_random_ops(Table& table);
void add_rearrangements(Table& table);
void add_recurrences(Table& table);
void add_reductions(Table& table);
void add_resizing(Table& table);
void add_sampling(Table& table);
void add_scans(Table& table);
void add_scatter_reductions(Table& table);
void add_scatters(Table& table);
void add_size_arithmetic(Table& table);
void add_softmax(Table& table);
void add_sorts(Table& table);
void add_special_functions(Table& table);
void add_standalone_ops(Table& table);
void add_ternary_ops(Table& table);
void add_unary_ops(Table& table);
void add_view_copies(Table& table);
void add_views(Table& table);

}  // namespace spotweld::ops
