// A straight line of ATen calls with no sizes or dtypes: what every front end hands to the core.
#pragma once
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "spotweld/support/device.h"
#include "spotweld/support/scalar.h"

namespace spotweld {

/// Names a value of a program: first its arguments, then the tensors that each call returns.
struct Ref {
  int id;
};

enum class MemoryFormat : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

/// One argument of a call. None also stands for a device or layout that the front end has vetted.
struct Operand {
  using None = std::monostate;
  using List = std::vector<Operand>;

  std::variant<None, Ref, Scalar, std::string, DType, MemoryFormat, List> value;
};

struct Call {
  std::string op;                 ///< Name and overload, without "aten::": "add.Tensor", "relu_".
  std::vector<Operand> operands;  ///< All of the schema's, in its order, with defaults filled in.
  int result_count = 1;           ///< Returned tuples and lists are flattened.
  std::string location = {};      ///< "model.py:41", for errors.
};

/// Where eager's kernels for one device differ from another's. The defaults are the CPU's.
struct Conventions {
  /// Layer and batch norm return float32 statistics for 16-bit inputs, even in evaluation mode.
  bool wide_statistics = false;
  /// Numbers, and dropout's factor, are not rounded to a 16-bit input's dtype. Dividing by a number
  /// multiplies by its reciprocal.
  bool wide_numbers = false;
  /// Edge padding and shuffles give contiguous results for channels-last inputs.
  bool contiguous_rearrangements = false;
  /// So does group norm.
  bool contiguous_group_norm = false;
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
};

}  // namespace spotweld
