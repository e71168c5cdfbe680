#pragma once
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "spotweld/ops/circumstances.h"
#include "spotweld/ops/split.h"
#include "spotweld/ops/tensor.h"
#include "spotweld/support/options.h"

namespace spotweld::ops {

/// The state of a program's decomposition, part of the way through.
struct Frame {
  Graph& graph;
  const Options& options;
  DType default_dtype;
  int seed_argument;  ///< See Decomposed::seed_count.
  Conventions conventions = {};
  int seed_count = 0;
  std::vector<std::variant<Tensor, Scalar>> values = {};  ///< By Ref.
  std::map<int, int> written = {};  ///< Mutated arguments, and the first call that writes to each.
  std::set<int> versioned = {};     ///< Those of them whose change autograd learns of.
  int call = 0;                     ///< The one being decomposed.
  std::set<int> on_cpu = {};        ///< The 0-d arguments of a GPU's program that are on the CPU.
  Circumstances* circumstances = nullptr;
  bool is_standalone = false;  ///< See Program::is_standalone.

  /// What is known of a value that is a number argument which varies, or else null.
  Circumstances::Number* varying(Ref ref) const;
  /// The value of a number, on which the plan then depends. Null for a tensor.
  const Scalar* read_number(Ref ref) const;
};

/// One call as its decomposition sees it. Operands are found by their position in the schema.
class OpCall {
 public:
  OpCall(Frame& frame, const Call& call) : frame_(frame), call_(call) {}

  const Call& call() const { return call_; }
  /// Another call on the same values, for an op that is made of other entries.
  OpCall with(const Call& other) const { return {frame_, other}; }
  /// For calls on values of the op's own making. They may not write, or draw random numbers.
  Frame inner_frame() const {
    Frame inner{graph(), options(), default_dtype(), frame_.seed_argument, conventions()};
    inner.is_standalone = frame_.is_standalone;
    return inner;
  }

  Graph& graph() const { return frame_.graph; }
  DType default_dtype() const { return frame_.default_dtype; }
  const Options& options() const { return frame_.options; }
  const Conventions& conventions() const { return frame_.conventions; }
  bool is_standalone() const { return frame_.is_standalone; }
  bool is_on(Mode mode) const;
  bool is_on_cpu(int argument) const { return frame_.on_cpu.contains(argument); }
  /// Without the overload.
  std::string name() const { return call_.op.substr(0, call_.op.find('.')); }

  size_t operand_count() const { return call_.operands.size(); }
  /// False for None, and past the last operand, so that overloads can share a decomposition.
  bool has(size_t i) const;
  bool is_tensor(size_t i) const;

  /// Wraps a number.
  Tensor tensor(size_t i) const { return tensor_of(operand(i)); }
  std::optional<Tensor> optional_tensor(size_t i) const;
  std::vector<Tensor> tensors(size_t i) const;
  std::vector<std::optional<Tensor>> optional_tensors(size_t i) const;

  Scalar scalar(size_t i) const { return scalar_of(operand(i)); }
  int64_t integer(size_t i) const { return scalar(i).as_int(); }
  double real(size_t i) const { return scalar(i).as_double(); }
  bool flag(size_t i) const { return has(i) && scalar(i).as_bool(); }
  /// A number, checked to be in the range of `dtype` and rounded to it. Unlike `scalar`, it leaves
  /// the plan free to serve other values.
  Value parameter(size_t i, DType dtype) const;
  /// Whether a number is known to have this value in every call that the plan serves.
  bool is_always(size_t i, double value) const;
  bool is_nan(size_t i) const;
  /// Of a number: bool, i64 or f64.
  DType dtype_of_number(size_t i) const { return tensor(i).dtype(); }
  /// A lone number is a list of one, and None an empty list.
  std::vector<Scalar> scalars(size_t i) const;
  Dims integers(size_t i) const;
  const std::string& text(size_t i) const;
  DType dtype_or(size_t i, DType otherwise) const;
  MemoryFormat format_or(size_t i, MemoryFormat otherwise) const;

  /// A new tensor, contiguous unless strides are given. This is where an op's result is rounded.
  Tensor result(Value value, DType dtype) const;
  Tensor result(Value value, DType dtype, Dims strides) const;

  /// Overwrites the elements of `destination` with `value`, broadcast and converted.
  void write(const Tensor& destination, Value value) const;
  /// The same, but autograd does not learn of it, as of a norm's running statistics.
  void write_unseen(const Tensor& destination, Value value) const;

  /// Leaves the call to the host, which does it better. Returns if the program has none.
  void decline(const std::string& reason, Split::Kind kind = Split::Kind::Refused) const;

  /// Leaves the call to the host if the program is for a GPU.
  void require_cpu() const;

  /// A 0-d i64 that the host draws afresh for each run. A random op takes exactly one.
  Value draw_seed() const;

  /// See prim::Check. Adds the op and its location to the message.
  Value check(Value x, Value ok, ErrorKind kind, const std::string& before,
              const std::string& after = "") const;

  /// Adds the op and its location to the message.
  Error locate(const Error& error) const;

 private:
  const Operand& operand(size_t i) const;
  Tensor tensor_of(const Operand& operand) const;
  Scalar scalar_of(const Operand& operand) const;
  bool varies(size_t i) const;
  Value round_for(Value value, DType dtype) const;
  std::string location_suffix() const;

  Frame& frame_;
  const Call& call_;
};

/// Throws what eager raises for most mistakes.
template <typename... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorKind::Runtime, format, fmt::make_format_args(args...));
}

void require_same_dtype(const Tensor& a, const Tensor& b);

/// Throws if writing `destination` while reading `source` would make the result depend on the
/// order of the elements.
void require_no_partial_overlap(const Tensor& destination, const Tensor& source);

}  // namespace spotweld::ops
