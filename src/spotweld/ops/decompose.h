#pragma once
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "spotweld/ir/boundary.h"
#include "spotweld/ops/circumstances.h"
#include "spotweld/ops/program.h"
#include "spotweld/ops/typed_call.h"
#include "spotweld/support/options.h"

namespace spotweld {

struct TensorSpec {
  DType dtype;
  Layout layout;
  /// The argument from whose address `layout.offset` counts. That is the tensor's own number, with
  /// offset 0, unless the program writes to memory that several arguments share: then all of them
  /// name the one with the lowest address.
  int base;
  bool needs_gradient = false;
  bool is_donated = false;  ///< It shares memory with nothing, and is dead after the call.
  DeviceId device = kCpu;   ///< For front ends. No decomposition depends on it.
  Form form = {};           ///< The dtype and the layout are those of the memory.
  /// Its offset in the host's storage, if that is known, less any multiple of 8 bytes and of two
  /// elements. Only views as wider elements depend on it.
  std::optional<int> misalignment = {};
};

/// What is known of one argument when a program is planned.
using ArgumentSpec = std::variant<TensorSpec, Scalar>;

/// What the host hands back for one result of a program.
struct Returned {
  /// `Result` stands for the very tensor that an earlier result is.
  enum class From : uint8_t { Argument, Output, Result, Nowhere };

  From from;
  int index;
  /// Absent for that very tensor. Otherwise a view of it; the offset counts from its first element.
  std::optional<Layout> view;
  Form form = {};  ///< How the host shows that memory.
  /// If set, the result is this view of that tensor's bytes.
  std::optional<TensorType> reinterpreted = {};
};

/// A write that the host's autograd must see, so the host copies an output over the argument.
struct Replay {
  int argument;
  int output;
};

struct Decomposed {
  Graph graph;  ///< Keeps markers if an argument needs a gradient.
  std::vector<Returned> returned;
  std::vector<int> written;  ///< The arguments that were mutated.
  /// If positive, the graph has one more argument after the program's own: that many contiguous
  /// i64 seeds, one for each random op in program order, which the host draws for each run.
  int seed_count = 0;
  Boundary boundary = {};  ///< Only with markers.
  std::vector<Replay> replays = {};
  std::vector<Offer> offers = {};   ///< Of the calls to offer the target, in program order.
  std::vector<int> versioned = {};  ///< Those of `written` whose versions the host bumps.
};

/// Whether the target may want to run an op, such as "layer_norm", whole.
using MayKeep = std::function<bool(std::string_view op)>;

/// Turns ATen calls into primitives for one signature, with eager's dtypes, strides and aliasing.
/// Views become index maps and mutation becomes new values, so the graph is pure.
///
/// Throws what eager would for bad input, and Unsupported for what is left to the host. That is a
/// SplitError if only a part of the program is.
Decomposed decompose(const Program& program, std::span<const ArgumentSpec> arguments,
                     const Options& options, const MayKeep& may_keep = {},
                     Circumstances* circumstances = nullptr);

namespace ops {
struct Frame;
}

/// One step of that: it adds the call's results to the frame.
std::optional<Offer> decompose_call(ops::Frame& frame, const Call& call, bool is_offered = false);

/// What Options::decompose says of a call, if anything.
std::optional<bool> override_for(const Call& call, const Options& options);

/// Throws Unsupported if `options` keep a call whole. For when the target will not run it.
void require_decomposable(const Call& call, const Options& options);
void require_decomposable(const Program& program, const Options& options);

/// How many tensors a call gives for these arguments, whatever its `result_count` says.
int count_results(const Call& call, std::span<const ArgumentSpec> arguments, DType default_dtype);

/// Whether the op table has this name and overload.
bool is_known_op(std::string_view op);
/// Whether it has any overload of this name.
bool is_known_name(std::string_view name);

/// Whether any call may write to a tensor. Only then does overlap between arguments matter.
bool may_mutate(const Program& program);
bool may_mutate(const Call& call);

}  // namespace spotweld
