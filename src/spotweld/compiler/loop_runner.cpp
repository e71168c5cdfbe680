#include "spotweld/compiler/loop_runner.h"

#include "spotweld/compiler/executable.h"

namespace spotweld {
namespace {

class LoopRunner final : public Callee {
 public:
  LoopRunner(const Graph& graph, const Node& node, Target& target, const Options& options)
      : body_(*node.as<prim::Loop>()->body, target, options),
        steps_(node.sizes[0]),
        is_reversed_(node.as<prim::Loop>()->is_reversed) {
    const auto slice_of = [&](const Node& x) { return x.count() / steps_ * byte_size(x.dtype); };
    slice_bytes_.push_back(slice_of(node));
    for (int i = 1; i <= node.as<prim::Loop>()->stepped; ++i)
      slice_bytes_.push_back(slice_of(graph[node.operands[i]]));
  }

  std::string_view name() const override { return "loop"; }

  void run(std::span<void* const> inputs, std::span<void* const> outputs,
           Threads& threads) const override {
    SmallVector<void*, 16> arguments(inputs.begin(), inputs.end());
    for (int64_t done = 0; done < steps_; ++done) {
      const int64_t step = is_reversed_ ? steps_ - 1 - done : done;
      for (size_t i = 1; i < slice_bytes_.size(); ++i)
        arguments[i] = static_cast<std::byte*>(inputs[i]) + step * slice_bytes_[i];
      void* next = static_cast<std::byte*>(outputs[0]) + step * slice_bytes_[0];
      body_.run({arguments, {&next, 1}}, threads);
      arguments[0] = next;
    }
  }

 private:
  Executable body_;
  int64_t steps_;
  bool is_reversed_;
  Dims slice_bytes_;  // Of the state, and then of each stepped operand.
};

}  // namespace

std::unique_ptr<Callee> make_loop_runner(const Graph& graph, const Node& node, Target& target,
                                         const Options& options) {
  if (target.device() != kCpu || !target.runs_here()) return nullptr;
  return std::make_unique<LoopRunner>(graph, node, target, options);
}

}  // namespace spotweld
