// A straight line of ATen calls with no sizes or dtypes: what every front end hands to the core.
#pragma once
#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "spotweld/support/device.h"
#include "spotweld/support/scalar.h"

namespace spotweld {

/// Names a value of a program: first its arguments, then the tensors that each call returns.
struct Ref {
  int id;

  bool operator==(const Ref&) const = default;
};

enum class MemoryFormat : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

/// How a tensor's elements follow from the real numbers in its memory.
struct Form {
  /// The memory has one more dimension, the last, with the real part and then the imaginary one.
  bool is_complex = false;
  bool is_conjugate = false;
  bool is_negated = false;

  bool operator==(const Form&) const = default;
};

struct ComplexNumber {
  Scalar real;
  Scalar imaginary;

  bool operator==(const ComplexNumber&) const = default;
};

struct ComplexDType {
  DType part;

  bool operator==(const ComplexDType&) const = default;
};

/// One argument of a call. None also stands for a device or layout that the front end has vetted.
struct Operand {
  using None = std::monostate;
  using List = std::vector<Operand>;

  std::variant<None, Ref, Scalar, std::string, DType, MemoryFormat, List, ComplexNumber,
               ComplexDType>
      value;

  bool operator==(const Operand&) const = default;
};

inline Operand list_of(std::span<const int64_t> integers) {
  Operand::List items(integers.size());
  for (size_t i = 0; i < items.size(); ++i) items[i].value = Scalar(integers[i]);
  return {std::move(items)};
}

struct Call {
  std::string op;                 ///< Name and overload, without "aten::": "add.Tensor", "relu_".
  std::vector<Operand> operands;  ///< All of the schema's, in its order, with defaults filled in.
  /// Returned tuples and lists are flattened. Negative while it is not known.
  int result_count = 1;
  std::string location = {};  ///< "model.py:41", for errors.
  /// For an `out=` form, the op of the table that gives its values: see ops/out_forms.h.
  std::string functional = {};
};

/// Where eager differs between devices, or between versions of PyTorch. The defaults are those of
/// PyTorch 2.16 on the CPU.
struct Conventions {
  /// Layer and batch norm return float32 statistics for 16-bit inputs, even in evaluation mode.
  bool wide_statistics = false;
  /// Numbers, 0-d tensors on the CPU and dropout's factor are not rounded to a 16-bit input's
  /// dtype, and all other tensors are. Dividing by such a number multiplies by its reciprocal.
  bool wide_numbers = false;
  /// Edge padding and shuffles give contiguous results for channels-last inputs.
  bool contiguous_rearrangements = false;
  /// So does group norm.
  bool contiguous_group_norm = false;
  /// Bilinear sampling with zero padding gives 0, and not NaN, at a point that is not finite.
  bool non_finite_points_are_outside = false;
  /// native_dropout with a probability of 1 gives zeros, even for infinities and NaN.
  bool full_dropout_gives_zeros = false;

  /// An input that equals a clamp's bound gets the whole gradient, and not none of it.
  bool number_bounds_pass_ties = false;
  /// It does, and not half of it, if the bound is a tensor. A NaN then passes no gradient.
  bool tensor_bounds_pass_ties = false;
  /// At a tie of fmax or fmin the first operand gets the whole gradient, and not half of it.
  bool fmax_favours_first = false;
  /// clamp with one bound, which is the number NaN, changes nothing.
  bool ignores_lone_nan_bound = false;

  /// The host's library multiplies bfloats on matrix units, which our kernels do not use.
  bool has_matrix_units = false;

  /// A bad index reads zero and adds nothing, since its error comes too late to stop the call.
  bool masks_bad_indices = false;
};

/// Where a program's tensors are. An argument with no dimensions may always be on the CPU.
struct Residence {
  DeviceId device = kCpu;
  /// An op names the host's current accelerator, so that must still be `device` when it runs.
  bool is_current = false;
  Conventions conventions = {};
};

struct Program {
  int argument_count = 0;  ///< Tensors and numbers. A number may stand wherever a Scalar may.
  std::vector<Call> calls;
  std::vector<Ref> results;
  DType default_dtype = DType::F32;  ///< What integers become in a division or a sine.
  /// The arguments and results whose memory the user never gets, and nothing changes afterwards.
  std::vector<Ref> private_values = {};
  Residence residence = {};
  /// It has no host, so nothing else can run an op for it, and its caller has checked that no
  /// written argument overlaps another.
  bool is_standalone = false;
  /// The arguments that hold parameters and buffers. See Options::freeze.
  std::vector<Ref> constants = {};
};

}  // namespace spotweld
