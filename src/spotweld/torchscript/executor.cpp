#include "spotweld/torchscript/executor.h"

#include <algorithm>
#include <exception>
#include <list>
#include <mutex>

#include "spotweld/torchscript/attributes.h"
#include "spotweld/torchscript/code.h"
#include "spotweld/torchscript/cycles.h"
#include "spotweld/torchscript/replay.h"

namespace spotweld::torchscript {
namespace {

/// A loop of at most this many steps joins the trace around it. A longer one runs a trace for each
/// step, so that one compiled trace serves every step and every length.
constexpr int64_t kStepsToUnroll = 8;
constexpr int64_t kStepsBetweenPolls = 256;

[[noreturn]] void fail_in(const Instruction& instruction, std::string_view problem) {
  const std::string& location = instruction.place.location;
  fail(ErrorKind::Runtime, "{}{}{}", problem, location.empty() ? "" : "\n  at ", location);
}

/// Nothing checks the types in a graph that was read from text, until it runs.
template <typename T>
const T& expect(const Value& value, const Instruction& instruction, const char* wanted) {
  const T* held = value.as<T>();
  if (held == nullptr) {
    fail_in(instruction, fmt::format("expected {}, but got {}", wanted, kind_of(value)));
  }
  return *held;
}

bool holds_tensor(const Value& value) {
  bool holds = false;
  for_each_leaf({&value, 1}, [&](const Value& leaf) { holds |= leaf.tensor() != nullptr; });
  return holds;
}

/// Whether it has no control flow, and touches nothing but its arguments and constants.
bool is_straight(const Code& code) {
  return std::ranges::all_of(code.body.instructions, [](const Instruction& instruction) {
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::Call)  // No key says which arguments are one object.
      return !instruction.changes_container && !instruction.op->name.starts_with("__is");
    return opcode == Opcode::Load || opcode == Opcode::Construct || opcode == Opcode::Unpack;
  });
}

/// Runs one call at a time. Between calls it holds no value, only memory and inline caches.
class Interpreter {
 public:
  Interpreter(const Code& code, Planner& planner)
      : code_(code),
        planner_(planner),
        trace_(planner, code.place_count),
        attributes_(planner.host, trace_),
        registers_(code.register_count) {}

  /// Takes no further call after one has thrown.
  std::vector<Value> call(std::vector<Value> values, Observer* observer,
                          std::span<const Loan> loans, std::optional<Replay>* replay) {
    const std::vector<Value> arguments = replay != nullptr ? values : std::vector<Value>();
    observer_ = observer;
    for (const Loan& loan : loans) attributes_.borrow(loan);
    trace_.begin(observer);
    try {
      run(code_.body, values);
      while (!contexts_.empty()) leave_context();  // Only a graph from text can leave one open.
      if (replay != nullptr && trace_.is_pristine())
        replay->emplace(arguments, trace_.values(), values);
      const std::shared_ptr<const CompiledTrace> last = trace_.flush();
      if (replay != nullptr && *replay) (*replay)->trace = last;
      trace_.settle(values);
    } catch (...) {
      unwind();
      throw;
    }
    attributes_.write_back();
    attributes_.clear();
    cycles_.end_call();
    return values;
  }

 private:
  struct Context {
    const Body* exit;
    Value manager;
  };

  /// `values` are the parameters, and then the results.
  void run(const Body& body, std::vector<Value>& values) {
    assign(body.parameters, values);
    clear(body.dead_at_start);
    for (const Instruction& instruction : body.instructions) {
      for (size_t i = 0; i < instruction.inputs.size(); ++i) {
        const int source = instruction.inputs[i];
        if (instruction.is_last_use[i] != 0) {
          values.push_back(std::move(registers_[source]));
        } else {
          values.push_back(read(source));
        }
      }
      execute(instruction, values);
      assign(instruction.outputs, values);
      clear(instruction.dead_after);
    }
    for (const int source : body.results) values.push_back(read(source));
    clear(body.dead_at_end);
  }

  const Value& read(int source) const {
    return source < 0 ? code_.constants[~source] : registers_[source];
  }

  void assign(const std::vector<int>& targets, std::vector<Value>& values) {
    for (size_t i = 0; i < targets.size(); ++i) registers_[targets[i]] = std::move(values[i]);
    values.clear();
  }

  void clear(const std::vector<int>& dead) {
    for (const int each : dead) registers_[each] = {};
  }

  /// `values` are the inputs, and then the outputs.
  void execute(const Instruction& instruction, std::vector<Value>& values) {
    const auto give = [&](Value output) {
      values.clear();
      values.push_back(std::move(output));
    };
    switch (instruction.opcode) {
      case Opcode::Call:
        give(call(instruction, values));
        if (instruction.outputs.size() > 1) unpack(instruction, values);
        break;
      case Opcode::Load: give(deep_copy(instruction.constant)); break;
      case Opcode::Construct: give(construct(*instruction.constant.container(), values)); break;
      case Opcode::Unpack: unpack(instruction, values); break;
      case Opcode::If: {
        const bool holds = expect<bool>(values[0], instruction, "a bool");
        run(instruction.bodies[holds ? 0 : 1], values);
        break;
      }
      case Opcode::Loop: loop(instruction, values); break;
      case Opcode::GetAttr: give(get(instruction, values[0])); break;
      case Opcode::SetAttr: set(instruction, values[0], values[1]); break;
      case Opcode::Raise: raise(instruction, values); break;
      case Opcode::Enter: contexts_.push_back({instruction.bodies.data(), values[0]}); break;
      case Opcode::Exit:
        if (contexts_.empty()) fail_in(instruction, "prim::Exit follows no prim::Enter");
        leave_context();
        break;
      case Opcode::Sort: sort(instruction, values); break;
    }
  }

  static Value construct(const Container& like, std::vector<Value>& values) {
    Value made = std::make_shared<Container>(like);
    Container& container = *made.container();
    if (!like.has_keys()) container.items.assign(values.begin(), values.end());
    for (size_t i = 0; like.has_keys() && i < values.size(); i += 2) {
      container.set(values[i], values[i + 1]);
    }
    return made;
  }

  static void unpack(const Instruction& instruction, std::vector<Value>& values) {
    const ContainerRef whole = expect<ContainerRef>(values[0], instruction, "a list or a tuple");
    if (whole->items.size() != instruction.outputs.size()) {
      fail_in(instruction, fmt::format("expected {} items to unpack, but got {}",
                                       instruction.outputs.size(), whole->items.size()));
    }
    values = whole->items;
  }

  /// From (most steps, condition, carried...), through a body from (step, carried...) to
  /// (condition, carried...).
  void loop(const Instruction& instruction, std::vector<Value>& values) {
    const int64_t steps = expect<int64_t>(values[0], instruction, "an int");
    const bool is_long = instruction.records_tensors && steps > kStepsToUnroll;
    values.erase(values.begin());
    long_loops_ += is_long ? 1 : 0;
    for (int64_t step = 0; step < steps && expect<bool>(values[0], instruction, "a bool"); ++step) {
      if (is_long) trace_.flush();
      if (++steps_taken_ % kStepsBetweenPolls == 0) planner_.host.poll();
      values[0] = step;
      run(instruction.bodies[0], values);
    }
    if (is_long) trace_.flush();
    long_loops_ -= is_long ? 1 : 0;
    values.erase(values.begin());
  }

  /// Before `target` changes, perhaps by taking in `added`. If the host will see that, the ops that
  /// came before must have succeeded.
  void prepare_change(const Value& target, std::span<const Value> added) {
    if (target.container() == nullptr || !target.container()->is_shared) return;
    trace_.flush();
    mark_shared(added);
  }

  void sort(const Instruction& instruction, std::vector<Value>& values) {
    const ContainerRef list = expect<ContainerRef>(values[0], instruction, "a list");
    if (list->kind != ContainerKind::List) fail_in(instruction, "only a list can be sorted");
    // Merging stays within bounds even if the script's order contradicts itself.
    std::list<Value> items(list->items.begin(), list->items.end());
    items.sort([&](const Value& a, const Value& b) {
      if (++steps_taken_ % kStepsBetweenPolls == 0) planner_.host.poll();
      values = {a, b};
      run(instruction.bodies[0], values);
      return expect<bool>(values[0], instruction, "a bool");
    });
    prepare_change(list, {});
    list->items.assign(items.begin(), items.end());
    list->is_changed = true;
  }

  Value get(const Instruction& instruction, const Value& object) {
    const std::string& name = **instruction.constant.as<String>();
    if (object.container() == nullptr) {
      const Handle& owner = expect<Handle>(object, instruction, "an object");
      Value value = long_loops_ > 0
                        ? attributes_.get(owner, name, instruction.finder, instruction.place)
                        : attributes_.get(owner, name, instruction.finder);
      if (LazyTensor* tensor = value.tensor()) tensor->is_constant = tensor->handle != nullptr;
      return value;
    }
    const Value* field = object.container()->find(instruction.constant);
    if (field == nullptr) fail_in(instruction, "the object has no attribute " + name);
    return *field;
  }

  void set(const Instruction& instruction, const Value& object, const Value& value) {
    if (object.container() != nullptr && object.container()->has_keys()) {
      prepare_change(object, {&value, 1});
      object.container()->set(instruction.constant, value);
      cycles_.watch(object, {&value, 1});
      return;
    }
    attributes_.set(expect<Handle>(object, instruction, "an object"),
                    **instruction.constant.as<String>(), instruction.finder, value);
  }

  [[noreturn]] void raise(const Instruction& instruction, const std::vector<Value>& values) const {
    std::string message = *expect<String>(values[0], instruction, "a str");
    if (!instruction.place.location.empty()) message += "\n  at " + instruction.place.location;
    const String* type = values.size() > 1 ? values[1].as<String>() : nullptr;
    planner_.host.raise(type != nullptr ? **type : "builtins.Exception", message);
    fail(ErrorKind::Internal, "the host did not raise");
  }

  Value call(const Instruction& instruction, std::span<const Value> operands) {
    if (instruction.changes_container) prepare_change(operands[0], operands.subspan(1));
    if (instruction.builtin != nullptr) {
      if (Outcome result = instruction.builtin(operands, trace_)) {
        if (operands.size() > 1) cycles_.watch(operands[0], operands.subspan(1));
        return std::move(*result);
      }
    }
    const Operator& op = *instruction.op;
    // As part of a region, `x[step]` would need a plan for each step.
    if (op.is_cut && long_loops_ > 0 && is_moving_cut(instruction, operands))
      return op.host->call(operands);

    std::string reason;
    if (!planner_.switches.enabled) {
      reason = "fusion is switched off";
    } else if (op.may_wait()) {
      const CallSite site{instruction.op, operands, instruction.literals};
      if (Outcome result = trace_.record(site, instruction.place, reason))
        return std::move(*result);
    }
    Value result = call_host(op, operands);
    if (observer_ != nullptr && (op.returns_tensors || holds_tensor(result))) {
      observer_->fallback(op.name, reason.empty() ? op.host->traits.reason : reason);
      observer_->ran(operands, {&result, 1});
    }
    return result;
  }

  /// Of a tensor that exists, at a place that the program computes.
  static bool is_moving_cut(const Instruction& instruction, std::span<const Value> operands) {
    const uint64_t places = (uint64_t{1} << operands.size()) - 2;
    return operands[0].tensor() != nullptr && operands[0].tensor()->handle &&
           (instruction.literals & places) != places;
  }

  Value call_host(const Operator& op, std::span<const Value> operands) {
    bool has_objects = false;
    for_each_leaf(operands,
                  [&](const Value& leaf) { has_objects |= leaf.as<Handle>() != nullptr; });
    trace_.settle(operands);
    if (!op.host->traits.is_pure || has_objects) {
      trace_.flush();
      trace_.begin_epoch();
      attributes_.write_back();
      attributes_.distrust();
    }
    return op.host->call(operands);
  }

  void leave_context() {
    const Context context = std::move(contexts_.back());
    contexts_.pop_back();
    std::vector<Value> values{context.manager};
    run(*context.exit, values);
  }

  /// What came before an exception still happens. If some of that fails, its error came first.
  void unwind() {
    std::exception_ptr earlier;
    const auto attempt = [&](auto step) {
      try {
        step();
      } catch (...) {
        if (!earlier) earlier = std::current_exception();
      }
    };
    attempt([&] { trace_.flush(); });
    while (!contexts_.empty()) attempt([&] { leave_context(); });
    attempt([&] { trace_.flush(); });
    attempt([&] { attributes_.write_back(); });
    if (earlier) std::rethrow_exception(earlier);
  }

  const Code& code_;
  Planner& planner_;
  Observer* observer_ = nullptr;
  CycleCollector cycles_;  // Before all that holds values, so that it outlives them.
  Trace trace_;
  Attributes attributes_;
  Table<Value> registers_;
  std::vector<Context> contexts_;
  int long_loops_ = 0;
  int64_t steps_taken_ = 0;  // In all loops, since short ones can nest.
};

}  // namespace

struct Executor::State {
  Linker linker;
  Code code;
  Planner planner;
  LruCache<const Replay> replays{256};
  std::atomic<bool> may_replay = is_straight(code);  // Until a call turns out not to.
  std::mutex mutex;
  std::vector<std::unique_ptr<Interpreter>> idle;  // As many as there have been calls at once.

  std::unique_ptr<Interpreter> take_interpreter() {
    const std::scoped_lock lock(mutex);
    if (idle.empty()) return std::make_unique<Interpreter>(code, planner);
    std::unique_ptr<Interpreter> interpreter = std::move(idle.back());
    idle.pop_back();
    return interpreter;
  }

  State(const Graph& graph, const Host& host, const Switches& switches)
      : linker(host), code(link_graph(graph, linker)), planner(host, linker, switches) {}
};

Executor::Executor(const Graph& graph, const Host& host, const Switches& switches)
    : state_(std::make_unique<State>(graph, host, switches)) {}

Executor::~Executor() = default;

std::vector<Value> Executor::run(std::vector<Value> arguments, Observer* observer,
                                 std::span<const Loan> loans) const {
  const size_t wanted = state_->code.body.parameters.size();
  if (arguments.size() != wanted) {
    fail(ErrorKind::Value, "the program takes {} arguments, but got {}", wanted, arguments.size());
  }
  CacheKey key;
  const bool is_keyed = state_->may_replay && loans.empty() &&
                        Replay::write_key(arguments, state_->planner.host, key);
  if (const auto known = is_keyed ? state_->replays.find(key) : nullptr)
    return known->run(arguments, observer);

  std::unique_ptr<Interpreter> interpreter = state_->take_interpreter();
  std::optional<Replay> replay;
  std::vector<Value> results =
      interpreter->call(std::move(arguments), observer, loans, is_keyed ? &replay : nullptr);
  if (replay && replay->trace && replay->is_complete()) {
    state_->replays.insert(std::move(key), std::make_shared<const Replay>(std::move(*replay)));
  } else if (is_keyed) {
    state_->may_replay = false;
  }
  const std::scoped_lock lock(state_->mutex);
  state_->idle.push_back(std::move(interpreter));
  return results;
}

}  // namespace spotweld::torchscript
