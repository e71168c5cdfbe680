// A compiled graph as plain data. It holds no pointer, so it can be copied or written out whole.
// runtime/symbols.h has the code that its steps run, and runtime/run.h runs it.
#pragma once
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "spotweld/support/device.h"
#include "spotweld/support/error.h"
#include "spotweld/support/layout.h"
#include "spotweld/support/scalar.h"

namespace spotweld {

/// Where a buffer starts in each run.
struct Address {
  enum class Base : uint8_t { Argument, Output, Workspace };

  Base base;
  int index = 0;       ///< Of the argument or the output.
  int64_t offset = 0;  ///< In bytes.
};

/// A tensor that the caller allocates for each run.
struct OutputSpec {
  static constexpr int kFresh = -1;

  DType dtype;
  Layout layout;
  /// The donated argument that holds it after a run, if it needs no memory of its own.
  int argument = kFresh;
  /// Its size if the steps write all of it, and otherwise 0.
  int64_t written_bytes = 0;
};

/// What a kernel records of the first element at which a check failed.
struct Failure {
  int64_t failed = 0;
  int64_t element = 0;  ///< Its bytes, in its own dtype.
};

/// The error for a failed check. Its message is `before`, the offending element, and `after`.
struct PlannedCheck {
  ErrorKind kind;
  std::string before;
  std::string after;
  DType dtype;

  [[noreturn]] void raise(int64_t element) const {
    fail(kind, "{}{}{}", before, to_string(Scalar::load(dtype, &element)), after);
  }
};

/// The points of a kernel's parallel loops, and how finely they may be cut for threads. No result
/// depends on where the cuts fall.
struct Pieces {
  int64_t points = 1;
  int64_t line = 1;     ///< The extent of the innermost parallel loop.
  int64_t grain = 1;    ///< Cuts within a line fall on multiples of this, so that no vector is cut.
  int most_tasks = 1;   ///< How many threads the work is worth.
  int most_pieces = 1;  ///< How many pieces it is worth.
  /// Each piece of a line repeats some work, so a line is cut only between two threads' shares.
  bool keeps_lines = false;
  bool is_uneven = false;  ///< A few points may have most of the work, so pieces must be small.
};

/// A generated kernel on the CPU.
struct Launch {
  std::vector<int> buffers;         ///< The plan's, in the order in which the kernel takes them.
  std::vector<int64_t> parameters;  ///< Its sizes, strides and constants.
  std::vector<int> checks;          ///< The plan's, in the order of the kernel's failure records.
  int64_t local_bytes = 0;          ///< For each thread.
  Pieces pieces = {};
};

/// A generated kernel on an accelerator. Its symbol knows its grids and parameters.
struct DeviceLaunch {};

/// An op that is not generated.
struct OpaqueCall {
  std::vector<int> inputs;  ///< Buffers.
  std::vector<int> outputs;
};

struct Step {
  std::string name;  ///< For profilers.
  std::variant<Launch, DeviceLaunch, OpaqueCall> work;
  /// Once it has run, so many of the plan's checks, from the first, have been made.
  int settled_checks = 0;
};

struct Plan {
  DeviceId device = kCpu;
  std::vector<OutputSpec> outputs = {};
  std::vector<int> written_arguments = {};
  std::vector<Address> buffers = {};
  /// One block that a run allocates for the values that pass between steps.
  int64_t workspace_bytes = 0;
  /// On an accelerator, the part of the workspace from here on serves each kernel in turn.
  int64_t kernel_scratch_offset = 0;
  std::vector<PlannedCheck> checks = {};  ///< In program order.
  std::vector<Step> steps = {};
};

/// A line for each buffer, and then for each step.
std::string to_string(const Plan& plan);

}  // namespace spotweld
