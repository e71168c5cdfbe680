#pragma once
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "spotweld/autodiff/records.h"
#include "spotweld/compiler/executable.h"
#include "spotweld/ops/decompose.h"
#include "spotweld/ops/split.h"

namespace spotweld {

/// One argument of one call, borrowed from the host: a tensor, or else a number.
struct Argument {
  bool is_tensor = true;
  DType dtype = DType::F32;
  void* data = nullptr;  ///< The first element.
  std::span<const int64_t> sizes = {};
  std::span<const int64_t> strides = {};
  Scalar number = {};
  bool needs_gradient = false;
  /// The target's, but a tensor with no dimensions that is only read may always be on the CPU.
  DeviceId device = kCpu;
  Form form = {};                        ///< See TensorSpec.
  std::optional<int> misalignment = {};  ///< The same.

  Layout layout() const { return {{sizes.begin(), sizes.end()}, {strides.begin(), strides.end()}}; }
};

class Region;

/// A node for the host's autograd graph. Its regions take the saved tensors and then the
/// cotangents, with any number in place of an absent one, and return the gradients of its inputs.
struct PlannedRecord {
  autodiff::Record record;
  std::shared_ptr<Region> backward;
  std::shared_ptr<Region> last_backward;  ///< May overwrite saved tensors that only it has.
};

/// What Options::freeze has cut out of a plan. See ConstantStore.
struct FrozenValues {
  int64_t id = 0;  ///< No other plan has it.
  Target* target = nullptr;
  std::vector<Graph> graphs =
      {};  ///< Their outputs are the plan's last arguments, after any seeds.
};

/// How to run a region on one signature. The host allocates `executable.outputs()`, runs it on the
/// arguments' `data`, adds `records` to its autograd graph, makes the `replays`, and builds its
/// results as `returned` says.
struct Specialization {
  Executable executable;
  std::vector<Returned> returned;
  std::vector<int> written;  ///< The arguments whose versions the host bumps.
  int seed_count = 0;        ///< See Decomposed::seed_count.
  std::vector<PlannedRecord> records = {};
  std::vector<Replay> replays = {};
  std::vector<int> host_scalars = {};  ///< For `Executable::enqueue`.
  /// The numbers that kernels read as they would a tensor with no dimensions, on the CPU.
  std::vector<int> numbers = {};
  FrozenValues frozen = {};
};

/// Why a signature has no plan. Without a split, the host runs the whole program.
struct Refusal {
  std::string reason;
  std::optional<Split> split = {};
};

using Decision = std::variant<Specialization, Refusal>;

/// A program that runs on any arguments, and the first level of the cache: it keeps a bounded
/// number of plans and refusals, each for one signature. Thread-safe.
class Region {
 public:
  /// Gives the graph for one signature.
  using GraphSource = std::function<Decomposed(std::span<const ArgumentSpec>)>;

  /// `donated` arguments share memory with nothing, and are dead after each call. If the sizes
  /// of a region `grow` at each call, its old plans are of little use, and it keeps few.
  Region(Program program, Target& target, const Options& options = {},
         std::vector<int> donated = {}, bool grow = false);
  /// For graphs that write to no argument.
  Region(GraphSource lower, Target& target, const Options& options, std::vector<int> donated);
  ~Region();

  /// Throws what eager would for bad input.
  std::shared_ptr<const Decision> decide(std::span<const Argument> arguments,
                                         const Modes* modes = nullptr);
  /// The same, but a refusal is thrown too, as Unsupported.
  std::shared_ptr<const Specialization> plan_for(std::span<const Argument> arguments,
                                                 const Modes* modes = nullptr);

  /// Starts to compile, on other threads, the kernels that a call with such arguments would need.
  /// They are taken not to overlap, and need no `data`. It throws nothing that the call would.
  void anticipate(std::span<const Argument> arguments, const Modes* modes = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spotweld
