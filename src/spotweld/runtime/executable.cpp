#include "spotweld/runtime/executable.h"

#include "spotweld/interpreter/interpreter.h"
#include "spotweld/runtime/stats.h"

namespace spotweld {

struct Executable::State {
  Graph graph;
  std::vector<OutputSpec> outputs = {};
};

Executable::Executable(const Graph& graph, Target& /*target*/, const Options& options)
    : state_(new State{graph}) {
  if (!options.interpret) fail(ErrorKind::Unsupported, "only the interpreter runs graphs");
  for (const Result& result : graph.results()) {
    const Node& node = graph[result.node];
    if (result.argument != Result::kFresh) continue;
    state_->outputs.push_back({node.dtype, {node.sizes, result.strides}});
  }
}

Executable::~Executable() = default;
Executable::Executable(Executable&&) noexcept = default;
Executable& Executable::operator=(Executable&&) noexcept = default;

const std::vector<OutputSpec>& Executable::outputs() const { return state_->outputs; }

void Executable::run(const Memory& memory, Threads& /*threads*/) const {
  interpret(state_->graph, memory);
  ++stats().launched;
}

int Executable::kernel_count() const { return 0; }
int64_t Executable::temporary_bytes() const { return 0; }
std::vector<KernelReport> Executable::report() const { return {}; }

}  // namespace spotweld
