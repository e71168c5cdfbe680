#include "spotweld/compiler/executable.h"

#include <algorithm>
#include <optional>

#include "spotweld/compiler/kernel_cache.h"
#include "spotweld/compiler/opaque_calls.h"
#include "spotweld/compiler/profiling.h"
#include "spotweld/interpreter/interpreter.h"
#include "spotweld/ir/printer.h"
#include "spotweld/ir/reproducer.h"
#include "spotweld/passes/in_place.h"
#include "spotweld/passes/memory_plan.h"
#include "spotweld/passes/simplify.h"
#include "spotweld/platform/dump.h"
#include "spotweld/runtime/stats.h"

namespace spotweld {
namespace {

constexpr int64_t kScratchAlignment = 256;
static_assert(OutputSpec::kFresh == Result::kFresh);

/// What one step of the plan came from.
struct StepSource {
  std::vector<std::string> ops;
  Dataflow flow;
  int origin;
  double flops;
  const ProvidedCall* call = nullptr;
  std::shared_ptr<ScheduledKernel> kernel = {};  // Null for a call.
  std::shared_ptr<const Code> code = {};

  std::string schedule() const {
    return kernel ? kernel->schedule_name() : std::string(call->callee->name());
  }
};

/// What a compilation depends on, besides the graph.
std::string describe_compiling(const Options& options, std::span<const Donation> donations) {
  std::string text = options.fuse_siblings ? "compiling" : "compiling without fuse_siblings";
  for (const Donation& donation : donations)
    text += fmt::format(", with argument {} donated", donation.argument);
  return text;
}

/// By step: see Step::settled_checks.
std::vector<int> count_settled_checks(const KernelSequence& sequence) {
  std::vector<size_t> last_step(sequence.checks.size());
  for (size_t at = 0; at < sequence.kernels.size(); ++at) {
    for (const Effect& effect : sequence.kernels[at].kernel.effects) {
      if (effect.kind == Effect::Kind::Check) last_step[effect.id] = at;
    }
  }
  std::vector<int> counts;
  for (int settled = 0; counts.size() < sequence.kernels.size(); counts.push_back(settled)) {
    while (settled < std::ssize(last_step) && last_step[settled] <= counts.size()) ++settled;
  }
  return counts;
}

/// Each gets a buffer of its own, which starts at its first element.
std::vector<int> add_buffers(const std::vector<PlannedCall::Reference>& references, Plan& plan) {
  std::vector<int> buffers;
  for (const auto [buffer, dtype, offset] : references) {
    Address address = plan.buffers[buffer];
    address.offset += offset * byte_size(dtype);
    buffers.push_back(static_cast<int>(plan.buffers.size()));
    plan.buffers.push_back(address);
  }
  return buffers;
}

}  // namespace

struct Executable::State {
  Plan plan;
  std::vector<Symbol> symbols;
  std::vector<ProvidedCall> calls;
  std::vector<StepSource> sources;
  std::optional<Graph> interpreted;
  bool synchronizes = false;
  Failure* failures = nullptr;  // On an accelerator.

  void compile(const Graph& graph, const Target& target, const Options& options,
               std::span<const Donation> donations) {
    KernelSequence sequence = plan_kernels(graph, target.limits(), options);
    PassDump dump;
    describe_outputs(reuse_donations(graph, donations, sequence), sequence.buffers);
    // Only generated code for the CPU takes elements at any address.
    MemoryPlan memory = plan_memory(sequence, plan.outputs, plan.device != kCpu || !calls.empty());
    plan.buffers = std::move(memory.addresses);
    plan.workspace_bytes = plan.kernel_scratch_offset = memory.workspace_bytes;
    dump.after("plan memory", [&] { return fmt::format("{} bytes\n", plan.workspace_bytes); });

    const std::vector<int> settled = count_settled_checks(sequence);
    int64_t scratch_bytes = 0;
    for (PlannedKernel& planned : sequence.kernels) {
      StepSource& source = sources.emplace_back(StepSource{
          std::move(planned.ops), std::move(planned.flow), planned.origin, planned.flops});
      Step step{{}, DeviceLaunch(), settled[plan.steps.size()]};
      if (planned.call) {
        source.call = &calls[planned.call->callee];
        step.work = OpaqueCall{add_buffers(planned.call->inputs, plan),
                               add_buffers(planned.call->outputs, plan)};
      } else {
        source.kernel = target.schedule(std::move(planned.kernel));
        scratch_bytes = std::max(scratch_bytes, source.kernel->scratch_bytes());
        if (std::optional<Launch> launch = source.kernel->launch()) step.work = std::move(*launch);
      }
      step.name = kernel_name(source.schedule(), source.ops);
      plan.steps.push_back(std::move(step));
    }
    if (scratch_bytes > 0) {
      plan.kernel_scratch_offset = round_up(plan.workspace_bytes, kScratchAlignment);
      plan.workspace_bytes = plan.kernel_scratch_offset + scratch_bytes;
    }
    plan.checks = std::move(sequence.checks);
    dump.after("make the plan", [&] { return to_string(plan); });
    if (target.runs_here()) link();
    if (!plan.checks.empty()) failures = target.watch(plan.checks);
  }

  /// `reused` has the donated argument that each output takes, if any.
  void describe_outputs(const std::vector<int>& reused, const Table<Buffer>& buffers) {
    for (size_t i = 0; i < reused.size(); ++i) {
      OutputSpec& output = plan.outputs[i];
      output.argument = reused[i];
      if (output.argument != OutputSpec::kFresh) plan.written_arguments.push_back(output.argument);
      // Gaps between an output's elements are the caller's.
      const int64_t count = element_count(output.layout.sizes);
      output.written_bytes = output.layout.span() == count ? count * byte_size(output.dtype) : 0;
    }
    for (const Buffer& buffer : buffers) {
      if (buffer.kind == Buffer::Kind::Output && buffer.has_untouched_parts)
        plan.outputs[buffer.index].written_bytes = 0;
    }
  }

  /// Only the CPU's code is loaded on other threads: a GPU's could spoil a capture.
  void link() {
    try {
      for (size_t at = 1; plan.device == kCpu && at < sources.size(); ++at) {
        if (sources[at].kernel) compile_ahead(sources[at].kernel);
      }
      for (StepSource& source : sources) {
        if (source.kernel) source.code = code_for(*source.kernel);
        symbols.push_back(source.kernel ? source.kernel->link(*source.code)
                                        : source.call->callee.get());
      }
    } catch (...) {
      finish_compiling();
      throw;
    }
    if (!wants_perf_map()) return;
    for (size_t at = 0; at < sources.size(); ++at)
      add_to_perf_map(sources[at].code, plan.steps[at].name);
  }
};

Executable::Executable(const Graph& graph, Target& target, const Options& options,
                       std::span<const Donation> donations, std::span<const Offer> offers)
    : state_(std::make_unique<State>()) {
  Plan& plan = state_->plan;
  plan.device = target.device();
  state_->synchronizes = options.synchronize;
  if (options.interpret && plan.device != kCpu)
    fail(ErrorKind::Unsupported, "the option interpret works only on the CPU");
  for (const Result& result : graph.results()) {
    const Node& node = graph[result.node];
    if (result.argument == Result::kFresh) {
      plan.outputs.push_back({node.dtype, {node.sizes, result.strides}});
    } else {
      plan.written_arguments.push_back(result.argument);
    }
  }
  PassDump dump;
  const std::optional<Graph> with_calls =
      insert_opaque_calls(graph, offers, target, options, state_->calls);
  if (with_calls) dump.after("insert opaque calls", [&] { return to_string(*with_calls); });
  if (options.interpret) {
    // Autodiff leaves nodes that no result needs.
    state_->interpreted = graph.keeps_markers() ? simplify(graph) : graph;
    return;
  }
  with_reproducer(
      graph, [&] { return describe_compiling(options, donations); },
      [&] { state_->compile(with_calls ? *with_calls : graph, target, options, donations); });
}

Executable::~Executable() = default;
Executable::Executable(Executable&&) noexcept = default;
Executable& Executable::operator=(Executable&&) noexcept = default;

const Plan& Executable::plan() const { return state_->plan; }

std::span<const Symbol> Executable::symbols() const { return state_->symbols; }

void Executable::run(const Memory& memory, Threads& threads, Profiler* profiler,
                     const std::function<void()>& poll) const {
  const State& state = *state_;
  if (!state.interpreted)
    return run_plan(state.plan, state.symbols, memory, threads, profiler, poll);
  const ProfiledRange range(profiler, [] { return kernel_name("interpreter", {}); });
  ++stats().launched;
  interpret(*state.interpreted, memory);
}

void Executable::enqueue(const Memory& memory, Queue& queue, std::span<const int> host_scalars,
                         Profiler* profiler) const {
  const State& state = *state_;
  enqueue_plan(state.plan, state.symbols, memory,
               {queue, host_scalars, state.failures, state.synchronizes}, profiler);
}

std::vector<KernelReport> Executable::report() const {
  std::vector<KernelReport> reports;
  for (const StepSource& source : state_->sources) {
    if (const ScheduledKernel* kernel = source.kernel.get()) {
      reports.push_back({source.ops,
                         source.schedule(),
                         kernel->ir(),
                         kernel->source(),
                         kernel->grids(),
                         kernel->traffic(),
                         source.flow,
                         source.origin,
                         {},
                         source.flops});
      for (const auto* edges : {&source.flow.reads, &source.flow.writes}) {
        for (const Dataflow::Edge& edge : *edges)
          reports.back().bytes += element_count(edge.sizes) * byte_size(edge.dtype);
      }
      if (const auto* launch = std::get_if<Launch>(&plan().steps[reports.size() - 1].work))
        reports.back().tasks = launch->pieces.most_tasks;
    } else {
      reports.push_back({source.ops, source.schedule(), to_string(source.call->call), ""});
    }
  }
  return reports;
}

}  // namespace spotweld
