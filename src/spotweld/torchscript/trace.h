// The ops on tensors that a call has met and not yet run.
#pragma once
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "spotweld/torchscript/compiled_trace.h"

namespace spotweld::torchscript {

/// What the calls of one program share. Thread-safe.
struct Planner {
  Planner(const Host& host, Linker& linker, const Switches& switches);

  const Host& host;
  const Switches switches;
  Classifier classifier;
  LruCache<const CompiledTrace> traces{256};
  OperatorRef scalar_tensor;
};

/// Where in the program an op is. It outlives the trace.
struct Place {
  int id = 0;
  std::string location = {};
};

/// Ops wait here until the program needs a value or has an effect. They then run as compiled
/// for exactly that sequence of ops, so no guard exists apart from the key that finds it.
class Trace {
 public:
  /// Places are numbered below `place_count`.
  Trace(Planner& planner, int place_count) : planner_(planner), inline_caches_(place_count + 1) {}

  /// Starts a call. `observer` may be null.
  void begin(Observer* observer) {
    observer_ = observer;
    begin_epoch();
    is_pristine_ = true;
  }

  /// Gives the op's result, whose tensors may not exist yet, or nothing if the host must run it
  /// now. `reason` then says why.
  std::optional<Value> record(const CallSite& site, const Place& place, std::string& reason);

  /// Computes every tensor that the program can still reach, and makes every write. Gives what it
  /// ran, if anything.
  std::shared_ptr<const CompiledTrace> flush();

  /// By slot: the inputs, and the results that do not exist yet.
  std::span<const Value> values() const { return values_; }
  /// Whether since `begin` nothing has run or been read, and no library op waits.
  bool is_pristine() const { return is_pristine_ && !has_library_ops_; }

  /// Gives the tensors among `values` their memory and their latest contents.
  void settle(std::span<const Value> values);

  /// Nothing for a tensor that kernels cannot read.
  std::optional<Shape> shape_of(LazyTensor& tensor) const;

  std::string name_of(DeviceId device) const { return planner_.host.name_of(device); }

  /// The only element of a tensor on the CPU that kernels can read, if it has just one.
  std::optional<Scalar> item(const Value& tensor);

  /// After the host has run an op that may do anything.
  void begin_epoch();

 private:
  struct Entry {
    const Classification* classification;  // Holds the sizes of its results.
    const Place* place;
    int wires;  // Where its inputs start in `key_`, after their count.
    int first_result;
  };
  struct Slot {
    Shape shape = {};
    bool is_input = true;
  };

  const DispatchState& dispatch_state();
  int add_slot(Value value, const Slot& slot);
  void drop_slots_from(int first);
  bool connect(const CallSite& site, std::string& reason);
  void unbox(const Value& tensor);
  TensorRef new_tensor();
  Value result_of(const Operator& op, const Classification& classification);
  /// Appends a marker to the key, and then the inputs that pass the test. Gives how many do.
  template <typename Test>
  int64_t append_inputs(bool is_asked, Test test);
  Recording recording() const;

  Planner& planner_;
  Table<InlineCache> inline_caches_;  // By place, with one more for the ops that we add.
  Observer* observer_ = nullptr;
  std::optional<DispatchState> dispatch_state_;
  int64_t epoch_ = 0;
  std::vector<Entry> entries_;
  // Those that entries refer to, and that are no longer in an inline cache.
  std::vector<std::shared_ptr<const Classification>> evicted_;
  Table<Value> values_;  // By slot.
  Table<Slot> slots_;
  std::vector<TensorRef> spare_;  // Results that never came to exist, for reuse.
  CacheKey key_;
  bool is_pristine_ = false;
  bool writes_ = false;
  bool has_library_ops_ = false;
  // Of the op being recorded.
  std::vector<int> inputs_;
  std::vector<Shape> shapes_;
};

}  // namespace spotweld::torchscript
