#include "spotweld/runtime/executable.h"

#include <algorithm>
#include <optional>

#include "spotweld/interpreter/interpreter.h"
#include "spotweld/ir/reproducer.h"
#include "spotweld/passes/in_place.h"
#include "spotweld/passes/pipeline.h"
#include "spotweld/passes/simplify.h"
#include "spotweld/platform/memory.h"
#include "spotweld/runtime/kernel_cache.h"
#include "spotweld/runtime/profiling.h"
#include "spotweld/runtime/staged_executable.h"
#include "spotweld/runtime/stats.h"
#include "spotweld/runtime/temporaries.h"

namespace spotweld {
namespace {

constexpr int64_t kScratchAlignment = 256;

struct Step {
  std::shared_ptr<const Launch> launch;
  std::shared_ptr<const Code> code;
  std::vector<std::string> ops;
  Dataflow flow;

  std::string name() const { return kernel_name(launch->schedule_name(), ops); }
};

bool has_check(const Kernel& kernel) {
  return std::ranges::find(kernel.effects, Effect::Kind::Check, &Effect::kind) !=
         kernel.effects.end();
}

/// What a compilation depends on, besides the graph.
std::string describe_compiling(const Options& options, std::span<const Donation> donations) {
  std::string text = options.fuse_siblings ? "compiling" : "compiling without fuse_siblings";
  for (const Donation& donation : donations)
    text += fmt::format(", with argument {} donated", donation.argument);
  return text;
}

}  // namespace

struct Executable::State {
  std::vector<OutputSpec> outputs;
  std::vector<int64_t> output_bytes;
  std::optional<Graph> interpreted;
  std::unique_ptr<StagedExecutable> staged;
  Table<Buffer> buffers;
  TemporaryLayout temporaries;
  std::vector<PlannedCheck> checks;
  std::vector<Step> steps;
  size_t last_checking_step = 0;

  // For an accelerator.
  DeviceId device = kCpu;
  bool synchronizes = false;
  std::vector<int> written_arguments;
  Failure* failures = nullptr;
  int64_t kernel_scratch_bytes = 0;  // Follows the temporaries, and serves each kernel in turn.

  void compile(const Graph& graph, const Target& target, const Options& options,
               std::span<const Donation> donations) {
    KernelSequence plan = plan_kernels(graph, target.limits(), options);
    const std::vector<int> reused = reuse_donations(graph, donations, plan);
    for (OutputSpec& output : outputs) {
      output.argument = reused[output_bytes.size()];
      if (output.argument != Result::kFresh) written_arguments.push_back(output.argument);
      // Gaps between an output's elements are the caller's.
      const int64_t count = element_count(output.layout.sizes);
      output_bytes.push_back(output.layout.span() == count ? count * byte_size(output.dtype) : 0);
    }
    for (const Buffer& buffer : plan.buffers) {
      if (buffer.kind == Buffer::Kind::Output && buffer.has_untouched_parts)
        output_bytes[static_cast<size_t>(buffer.index)] = 0;
    }
    temporaries = lay_out_temporaries(plan, output_bytes, device != kCpu);
    for (PlannedKernel& planned : plan.kernels) {
      if (has_check(planned.kernel)) last_checking_step = steps.size();
      std::unique_ptr<Launch> launch = target.schedule(std::move(planned.kernel));
      kernel_scratch_bytes = std::max(kernel_scratch_bytes, launch->scratch_bytes());
      steps.push_back(
          {std::move(launch), nullptr, std::move(planned.ops), std::move(planned.flow)});
    }
    load_code();
    if (wants_perf_map()) {
      for (const Step& step : steps) add_to_perf_map(step.code, step.name());
    }
    buffers = std::move(plan.buffers);
    checks = std::move(plan.checks);
    if (!checks.empty()) failures = target.watch(checks);
  }

  /// Only the CPU's code is loaded on other threads: a GPU's could spoil a capture.
  void load_code() {
    try {
      for (size_t at = 1; device == kCpu && at < steps.size(); ++at)
        compile_ahead(steps[at].launch);
      for (Step& step : steps) step.code = code_for(*step.launch);
    } catch (...) {
      finish_compiling();
      throw;
    }
  }

  int64_t kernel_scratch_offset() const {
    return kernel_scratch_bytes == 0 ? temporaries.scratch_bytes
                                     : round_up(temporaries.scratch_bytes, kScratchAlignment);
  }

  void* address_of(BufferId id, const Memory& memory, void* scratch) const {
    const auto index = static_cast<size_t>(buffers[id].index);
    switch (buffers[id].kind) {
      case Buffer::Kind::Temporary: {
        const auto [output, offset] = temporaries.homes[id];
        void* block =
            output == Home::kScratch ? scratch : memory.outputs[static_cast<size_t>(output)];
        return static_cast<std::byte*>(block) + offset;
      }
      case Buffer::Kind::Output:
        if (device == kCpu) prefer_huge_pages(memory.outputs[index], output_bytes[index]);
        return memory.outputs[index];
      default: return memory.arguments[index];
    }
  }

  void raise_first(const std::vector<Failure>& found) const {
    for (size_t i = 0; i < found.size(); ++i) {
      if (found[i].failed != 0)
        checks[i].check.raise(Scalar::load(checks[i].dtype, &found[i].element));
    }
  }
};

Executable::Executable(const Graph& graph, Target& target, const Options& options,
                       std::span<const Donation> donations, std::span<const Outline> outlines)
    : state_(std::make_unique<State>()) {
  state_->device = target.device();
  state_->synchronizes = options.synchronize;
  if (options.interpret && state_->device != kCpu)
    fail(ErrorKind::Unsupported, "the option interpret works only on the CPU");
  for (const Result& result : graph.results()) {
    const Node& node = graph[result.node];
    if (result.argument == Result::kFresh) {
      state_->outputs.push_back({node.dtype, {node.sizes, result.strides}});
    } else {
      state_->written_arguments.push_back(result.argument);
    }
  }
  state_->staged = StagedExecutable::compile(graph, target, options, outlines);
  if (state_->staged) return;
  if (options.interpret) {
    // Autodiff leaves nodes that no result needs.
    state_->interpreted = graph.keeps_markers() ? simplify(graph) : graph;
    return;
  }
  with_reproducer(
      graph, [&] { return describe_compiling(options, donations); },
      [&] { state_->compile(graph, target, options, donations); });
}

Executable::~Executable() = default;
Executable::Executable(Executable&&) noexcept = default;
Executable& Executable::operator=(Executable&&) noexcept = default;

const std::vector<OutputSpec>& Executable::outputs() const { return state_->outputs; }

DeviceId Executable::device() const { return state_->device; }

void Executable::run(const Memory& memory, Threads& threads, Profiler* profiler,
 const std::function<void()>& poll) const {
  const State& state = *state_;
  if (state.device != kCpu)
    fail(ErrorKind::Value,
         "this was compiled for an accelerator, so it takes a queue: use enqueue");
  if (state.staged) return state.staged->run(memory, threads, profiler);
  if (state.interpreted) {
    const ProfiledRange range(profiler, [] { return kernel_name("interpreter", {}); });
    ++stats().launched;
    return interpret(*state.interpreted, memory);
  }
  const Scratch scratch(state.temporaries.scratch_bytes);
  SmallVector<void*, 32> addresses(static_cast<size_t>(state.buffers.count()));
  for (BufferId id = 0; id < state.buffers.count(); ++id)
    addresses[id] = state.address_of(id, memory, scratch.data());

  std::vector<Failure> failures(state.checks.size());
  for (size_t at = 0; at < state.steps.size(); ++at) {
    if (poll && at > 0 && state.written_arguments.empty()) poll();
    const ProfiledRange range(profiler, [&] { return state.steps[at].name(); });
    state.steps[at].launch->run(*state.steps[at].code, addresses, failures, threads);
    stats().launched.fetch_add(1, std::memory_order_relaxed);
    if (at == state.last_checking_step) state.raise_first(failures);
  }
}

void Executable::raise_earlier_failures(Queue& queue) {
  try {
    queue.raise_failures();
  } catch (const Error& error) {
    fail(error.kind(),
         "{}\n  An earlier call on this device failed that check. With the option synchronize, the "
         "call itself raises.",
         error.what());
  }
}

void Executable::enqueue(const Memory& memory, Queue& queue, std::span<const int> host_scalars,
                         Profiler* profiler) const {
  const State& state = *state_;
  if (state.device == kCpu)
    fail(ErrorKind::Value, "this was compiled for the CPU, so it takes threads: use run");
  for (const int argument : host_scalars) {
    if (std::ranges::count(state.written_arguments, argument) > 0)
      fail(ErrorKind::Value, "argument {} is written, so it cannot be on the CPU", argument);
  }
  if (state.synchronizes) queue.wait();
  raise_earlier_failures(queue);
  submit(memory, queue, host_scalars, profiler);
  if (state.synchronizes) queue.wait();
}

void Executable::submit(const Memory& memory, Queue& queue, std::span<const int> host_scalars,
                        Profiler* profiler) const {
  const State& state = *state_;
  if (state.staged) return state.staged->enqueue(memory, queue, host_scalars, profiler);
  const int64_t bytes = temporary_bytes();
  const std::shared_ptr<void> scratch = bytes > 0 ? queue.allocate(bytes) : nullptr;
  SmallVector<void*, 32> addresses(static_cast<size_t>(state.buffers.count()));
  SmallVector<BufferId, 4> scalars;
  for (BufferId id = 0; id < state.buffers.count(); ++id) {
    addresses[id] = state.address_of(id, memory, scratch.get());
    const Buffer& buffer = state.buffers[id];
    if (buffer.kind == Buffer::Kind::Argument && std::ranges::count(host_scalars, buffer.index) > 0)
      scalars.push_back(id);
  }
  const Submission submission{
      addresses, scalars, state.failures,
      static_cast<std::byte*>(scratch.get()) + state.kernel_scratch_offset()};
  for (size_t at = 0; at < state.steps.size(); ++at) {
    const ProfiledRange range(profiler, [&] { return state.steps[at].name(); });
    state.steps[at].launch->enqueue(*state.steps[at].code, submission, queue);
    stats().launched.fetch_add(1, std::memory_order_relaxed);
    if (state.synchronizes && !state.checks.empty() && at == state.last_checking_step) {
      queue.wait();
      queue.raise_failures();
    }
  }
}

int Executable::kernel_count() const {
  return state_->staged ? state_->staged->kernel_count() : static_cast<int>(state_->steps.size());
}

int64_t Executable::temporary_bytes() const {
  if (state_->staged) return state_->staged->temporary_bytes();
  return state_->kernel_scratch_offset() + state_->kernel_scratch_bytes;
}

std::vector<KernelReport> Executable::report() const {
  if (state_->staged) return state_->staged->report();
  std::vector<KernelReport> reports;
  reports.reserve(state_->steps.size());
  for (const Step& step : state_->steps) {
    const Launch& launch = *step.launch;
    reports.push_back({step.ops, launch.schedule_name(), launch.ir(), launch.source(),
                       launch.grids(*step.code), launch.traffic(), step.flow});
  }
  return reports;
}

}  // namespace spotweld
