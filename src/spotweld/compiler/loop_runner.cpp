#include "spotweld/compiler/loop_runner.h"

#include "spotweld/compiler/executable.h"
#include "spotweld/platform/tasks.h"

namespace spotweld {
namespace {

class ThisThread final : public Threads {
 public:
  int count() override { return 1; }
  void run(int tasks, Work work, void* context) override {
    for (int task = 0; task < tasks; ++task) work(context, task);
  }
};

class LoopRunner final : public Callee {
 public:
  LoopRunner(const Graph& graph, const Node& node, Target& target, const Options& options)
      : loop_(*node.as<prim::Loop>()), body_(*loop_.body, target, options), steps_(node.sizes[0]) {
    const auto part_of = [&](const Node& x) {
      return x.count() / steps_ / loop_.parts * byte_size(x.dtype);
    };
    part_bytes_.push_back(part_of(node));
    for (int i = 1; i <= loop_.stepped; ++i)
      part_bytes_.push_back(part_of(graph[node.operands[i]]));
  }

  std::string_view name() const override { return "loop"; }

  /// Threads share out the parts, or else the work of each step.
  void run(std::span<void* const> inputs, std::span<void* const> outputs,
           Threads& threads) const override {
    if (loop_.parts == 1) return run_part(0, inputs, outputs[0], threads);
    const int tasks = std::min(loop_.parts, threads.count());
    run_tasks(tasks, threads, [&](int task) {
      ThisThread alone;
      for (int part = task; part < loop_.parts; part += tasks)
        run_part(part, inputs, outputs[0], alone);
    });
  }

 private:
  void run_part(int part, std::span<void* const> inputs, void* states, Threads& threads) const {
    const auto at = [&](void* first, size_t i, int64_t number) -> void* {
      return static_cast<std::byte*>(first) + number * part_bytes_[i];
    };
    SmallVector<void*, 16> arguments(inputs.begin(), inputs.end());
    arguments[0] = at(inputs[0], 0, part);
    for (int64_t done = 0; done < steps_; ++done) {
      const int64_t number = (loop_.is_reversed ? steps_ - 1 - done : done) * loop_.parts + part;
      for (size_t i = 1; i < part_bytes_.size(); ++i) arguments[i] = at(inputs[i], i, number);
      void* next = at(states, 0, number);
      body_.run({arguments, {&next, 1}}, threads);
      arguments[0] = next;
    }
  }

  prim::Loop loop_;
  Executable body_;
  int64_t steps_;
  Dims part_bytes_;  // Of the state, and then of a slice of each stepped operand.
};

}  // namespace

std::unique_ptr<Callee> make_loop_runner(const Graph& graph, const Node& node, Target& target,
                                         const Options& options) {
  if (target.device() != kCpu || !target.runs_here()) return nullptr;
  return std::make_unique<LoopRunner>(graph, node, target, options);
}

}  // namespace spotweld
