// All that the executor needs from the program that embeds it.
#pragma once
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "spotweld/compiler/region.h"
#include "spotweld/torchscript/text/schema.h"
#include "spotweld/torchscript/value.h"

namespace spotweld::torchscript {

/// The state of the calling thread that changes what ops do.
struct DispatchState {
  DType default_dtype = DType::F32;
  std::optional<DType> autocast = {};
  std::optional<DType> accelerator_autocast = {};
  DeviceId current_device = kCpu;  ///< The accelerator that a name without an ordinal stands for.
};

/// An op that the host can run.
class HostOp {
 public:
  struct Traits {
    bool is_pure = false;       ///< It writes nothing, draws no random number, and has no effect.
    bool is_composite = false;  ///< `expand` may show the ops that it is made of.
    bool is_autocast = false;   ///< Autocast converts its operands, as `expand` shows.
    std::string reason = {};    ///< Why the host runs it, if it is not in the op table.
    bool is_autocast_on_accelerators = false;
    /// On an accelerator, it takes tensors with no dimensions from the CPU as it would numbers.
    bool is_pointwise = false;
  };

  explicit HostOp(Traits traits) : traits(std::move(traits)) {}
  virtual ~HostOp() = default;

  /// Every tensor exists. Several results come as a tuple.
  virtual Value call(std::span<const Value> operands) const = 0;

  /// The calls that this one comes to, if the op table has them all, or else why not. They take
  /// `tensors`, which describe the tensors among the operands, in order. Those may not exist yet.
  virtual std::variant<Program, std::string> expand(std::span<const Value> operands,
                                                    std::span<const TensorSpec> tensors) const = 0;

  /// Whether autocast converts tensors where neither the op table nor `expand` shows it: inside a
  /// composite that the table takes whole. The parameters are those of `expand`.
  virtual bool hides_casts(std::span<const Value> /*operands*/,
                           std::span<const TensorSpec> /*tensors*/) const {
    return false;
  }

  const Traits traits;
};

class Observer;

/// A program that the host launches: it allocates the results, lends threads and records gradients.
class HostRegion {
 public:
  /// Runs the same ops one by one, for a call that kernels cannot take.
  using Fallback = std::function<std::vector<Value>(const std::string& reason,
                                                    std::span<const Value> arguments)>;

  virtual ~HostRegion() = default;

  /// Tells the observer, if there is one, what it runs. If an op fails on the CPU, the writes
  /// before it are made.
  virtual std::vector<Value> run(std::span<const Value> arguments, Observer* observer) const = 0;

  /// Whether the host may object to one of these ops only after kernels have made their writes, as
  /// autograd does to a write to a leaf. `written` are positions among the arguments.
  virtual bool may_object(std::span<const Value> /*arguments*/,
                          std::span<const int> /*written*/) const {
    return false;
  }
};

/// A list or dict in the host's memory, which any number of names may refer to.
struct Original {
  Handle handle = {};
  int64_t identity = 0;  ///< Equal for handles on one container.
};

/// A copy of a container that the caller passed by reference.
struct Loan {
  Original original;
  Value copy;
};

class Host {
 public:
  virtual ~Host() = default;

  virtual DispatchState dispatch_state() const = 0;
  virtual bool records_gradients() const = 0;

  /// As a script spells it: "cpu", "cuda:1".
  virtual std::string name_of(DeviceId /*device*/) const { return "cpu"; }
  /// Where kernels for the device of that name run, or why none do.
  virtual std::variant<Residence, std::string> locate(const std::string& device) const {
    if (device == "cpu") return Residence();
    return "a tensor is on " + device;
  }

  /// Nothing for a tensor that kernels cannot read. Valid until an op that is not pure runs.
  virtual std::optional<Argument> describe(const Handle& tensor) const = 0;
  virtual bool needs_gradient(const Handle& tensor) const = 0;

  /// Lists, dicts and plain objects are copied both ways.
  virtual Value attribute(const Handle& object, const std::string& name) const = 0;
  virtual void set_attribute(const Handle& object, const std::string& name,
                             const Value& value) const = 0;
  /// The container that an attribute holds now. `finder` came with the node that names it.
  virtual Original original_of(const Handle& /*finder*/, const Handle& /*object*/) const {
    return {};
  }
  /// Makes the attribute that `finder` is for one more name of `original`.
  virtual void share(const Handle& /*finder*/, const Handle& /*object*/,
                     const Original& /*original*/) const {}
  /// Replaces the items of `original` with those of `value`.
  virtual void refill(const Original& /*original*/, const Value& /*value*/) const {}
  /// Whether a script's changes to this argument are meant to reach the caller.
  virtual bool is_passed_by_reference(const Handle& /*argument*/) const { return false; }
  /// Equal for handles on one object.
  virtual int64_t identity(const Handle& object) const = 0;

  /// Converts an argument that is not of its parameter's type, if the host has a rule for that.
  virtual std::optional<Value> convert(const Value& argument, const Type& type) const = 0;

  /// The schemas of the ops with this name, the preferred first.
  virtual std::vector<std::string> overloads(const std::string& name) const = 0;

  /// The op with this schema, unless the node came with a `callee`. One of the two may be null.
  virtual std::unique_ptr<HostOp> link(const Schema* schema, const Handle& callee) const = 0;

  /// `donated` is as for Region.
  virtual std::unique_ptr<HostRegion> compile(Program program, std::vector<int> donated,
                                              HostRegion::Fallback fallback) const = 0;

  /// Called now and then in a long loop. Throws if the user has interrupted the program.
  virtual void poll() const = 0;

  /// Throws for a script's `raise`. `type` is the name of a class, such as "builtins.ValueError".
  virtual void raise(const std::string& type, const std::string& message) const = 0;
};

/// Is told which ops the host runs. The host may tell it of its regions too.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void fallback(const std::string& op, const std::string& reason) = 0;
  /// What the work that was last reported took and gave. Views come here too, unreported.
  virtual void ran(std::span<const Value> /*inputs*/, std::span<const Value> /*outputs*/) {}
};

}  // namespace spotweld::torchscript
